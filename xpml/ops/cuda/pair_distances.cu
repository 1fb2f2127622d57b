// One thread for each pair, for p = 1 or 2. Terms are added in the order of NumPy's pairwise sum,
// so a distance has the same bits as on the host, however many pairs are asked with it.
const int LANES = 8, RUN = 128, DEPTH = 32;

__device__ double term(const T* a, const T* b, Int j, bool squares) {
    const double difference = (double)a[j] - (double)b[j];
    return squares ? difference * difference : fabs(difference);
}

__device__ double sum_run(const T* a, const T* b, Int count, bool squares) {
    double s[LANES] = {};
    Int j = 0;
    for (; j + LANES <= count; j += LANES) {
        for (int lane = 0; lane < LANES; lane++) s[lane] += term(a, b, j + lane, squares);
    }
    double total = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
    for (; j < count; j++) total += term(a, b, j, squares);
    return total;
}

extern "C" __global__ void pair_distances(
    const T* A, const T* B, const Int* rows, const Int* columns, double* out, Int pairs, Int d,
    double p
) {
    EACH_IN_GRID(pair, pairs) {
        const T *a = A + rows[pair] * d, *b = B + columns[pair] * d;
        // For each split above this run: the sum of its left half, and the terms left in its right.
        double left[DEPTH], total = 0;
        Int right[DEPTH], count = d;
        int depth = 0;
        while (true) {
            while (count > RUN) {
                const Int half = count / 2 - count / 2 % LANES;
                right[depth++] = count - half, count = half;
            }
            total = sum_run(a, b, count, p == 2), a += count, b += count;
            while (depth > 0 && right[depth - 1] == 0) total = left[--depth] + total;
            if (depth == 0) break;
            left[depth - 1] = total, count = right[depth - 1], right[depth - 1] = 0;
        }
        out[pair] = p == 2 ? sqrt(total) : total;
    }
}
