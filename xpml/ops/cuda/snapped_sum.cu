// One block for each problem.
extern "C" __global__ void snapped_sum(
    const double* x, const double* move, const double* low, const double* high, double* out,
    Int batch, Int n, double snap
) {
    EACH_BLOCK(b, batch) {
        double scale = 0;
        EACH_IN_BLOCK(i, n) scale = fmax(scale, fabs(x[b * n + i]) + fabs(move[b * n + i]));
        scale = across_block(scale, [](double one, double other) { return fmax(one, other); });
        EACH_IN_BLOCK(offset, n) {
            const Int i = b * n + offset;
            const double sum = x[i] + move[i];
            const double near = snap * fmin(high[i] - low[i], scale);
            out[i] = sum <= low[i] + near ? low[i] : sum >= high[i] - near ? high[i] : sum;
        }
    }
}
