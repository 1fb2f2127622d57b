// The weighted sums of z z', for z = [x - mean, 1]. Each chunk of rows has its own table, of shape
// (k, d + 1, d + 1), and the launcher sums the tables. A thread has one square of one component's
// lower triangle, and adds its chunk's rows in order.
const int SIDE = 4;

extern "C" __global__ void gaussian_moments(
    const double* X, const double* means, const double* weights, double* tables,
    Int n, Int d, Int k, Int n_chunks
) {
    const int width = d + 1;
    const int n_bands = parts(width, SIDE);
    const int n_squares = n_bands * (n_bands + 1) / 2;
    EACH_IN_GRID(task, n_chunks * k * n_squares) {
        const Int chunk = task / n_squares / k;
        const Int component = task / n_squares % k;
        int band = 0, place = task % n_squares;  // band b has b + 1 squares
        while (place > band) place -= ++band;
        const int top = band * SIDE, left = place * SIDE;

        const double* mean = means + component * d;
        double sums[SIDE][SIDE] = {};
        const Part rows(n, chunk, n_chunks);
        for (Int row = rows.begin; row < rows.end; row++) {
            const double weight = weights[component * n + row];
            if (weight == 0) continue;
            const auto z = [&](int j) { return j < d ? X[row * d + j] - mean[j] : 1.0; };
            double across[SIDE];
#pragma unroll
            for (int j = 0; j < SIDE; j++) across[j] = z(left + j);
#pragma unroll
            for (int i = 0; i < SIDE; i++) {
                const double down = weight * z(top + i);
#pragma unroll
                for (int j = 0; j < SIDE; j++) sums[i][j] = fma(down, across[j], sums[i][j]);
            }
        }

        double* table = tables + (chunk * k + component) * width * width;
#pragma unroll
        for (int at = 0; at < SIDE * SIDE; at++) {
            const int i = top + at / SIDE, j = left + at % SIDE;
            const double sum = sums[at / SIDE][at % SIDE];
            if (j <= i && i < width) table[i * width + j] = table[j * width + i] = sum;
        }
    }
}
