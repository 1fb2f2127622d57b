// One thread for each seed and row. X comes by columns, so that neighbouring threads read
// neighbouring addresses.
extern "C" __global__ void seed_distances(
    const void* columns, Int bytes, const Int* seeds, double* out,
    Int count, Int n, Int d, double scale, double limit
) {
    const Floats X = {columns, bytes};
    EACH_IN_GRID(task, count * n) {
        const Int seed = seeds[task / n];
        const Int row = task % n;
        double sum = 0;
        for (Int j = 0; j < d; j++) {
            const double gap = (X[j * n + row] - X[j * n + seed]) * scale;
            sum = fma(gap, gap, sum);
        }
        out[task] = fmin(sum, limit);
    }
}
