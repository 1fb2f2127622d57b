// A block has one component and a band of rows, one for each thread. `columns` is (d, n), so that
// the threads read it together. Each deviation serves several whitened coordinates at once.
const int AT_ONCE = 8;

extern "C" __global__ void gaussian_log_joint(
    const double* columns, const double* means, const double* whitening,
    const double* log_constants, double* out, Int n, Int d, Int k, Int n_matrices,
    double max_squares
) {
    EACH_BLOCK(task, parts(n, THREADS) * k) {
        const Int component = task % k;
        const Int row = task / k * THREADS + threadIdx.x;
        if (row >= n) continue;
        const double* mean = means + component * d;
        const double* matrix = whitening + component % n_matrices * d * d;
        double squares = 0;
        for (int first = 0; first < d; first += AT_ONCE) {
            const int count = d - first < AT_ONCE ? d - first : AT_ONCE;
            double whitened[AT_ONCE] = {};
            for (int j = 0; j < first + count; j++) {
                const double deviation = columns[j * n + row] - mean[j];
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    if (i >= count) break;
                    whitened[i] = fma(matrix[(first + i) * d + j], deviation, whitened[i]);
                }
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) squares = fma(whitened[i], whitened[i], squares);
        }
        if (!(squares < max_squares)) squares = max_squares;  // an overflow may have left NaN
        out[component * n + row] = log_constants[component] - squares / 2;
    }
}
