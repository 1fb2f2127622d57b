// One block for each part of each problem. `out` is (batch, 4, n_parts): the sums of x's squares,
// of the active entries, of x's absolute values, and of x times the gradient.
extern "C" __global__ void kkt_statistics(
    const double* x, const double* g, const double* low, const double* high,
    const double* least, const double* largest, double* out,
    Int batch, Int n, Int n_parts, double fraction
) {
    EACH_BLOCK(task, batch * n_parts) {
        const Int b = task / n_parts;
        const Part part(n, task % n_parts, n_parts);
        const double min_violation = fraction * (largest[b] - least[b]);
        Sums<4> sums = {};
        EACH_IN_BLOCK(offset, part.end - part.begin) {
            const Int i = b * n + part.begin + offset;
            const bool rises = x[i] < high[i] && g[i] <= largest[b] - min_violation;
            const bool falls = x[i] > low[i] && g[i] >= least[b] + min_violation;
            sums.of[0] += x[i] * x[i];
            sums.of[1] += rises || falls;
            sums.of[2] += fabs(x[i]);
            sums.of[3] += x[i] * g[i];
        }
        sums = sum_across_block(sums);
        if (threadIdx.x == 0) {
            for (int s = 0; s < 4; s++) out[(b * 4 + s) * n_parts + task % n_parts] = sums.of[s];
        }
    }
}
