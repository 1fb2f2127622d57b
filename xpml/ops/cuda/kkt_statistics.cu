// One block for each part of each problem. `part_extremes` is from gradient_extremes.cu, and
// `extremes` (2, batch) gets those of the whole problems. The parts of `out` (batch, 5, n_parts) add
// up to the gap, x's squares, the active entries, x's absolute values, and x times the gradient.
#include "projection.cuh"

extern "C" __global__ void kkt_statistics(
    const double* x, const double* g, const double* low, const double* high,
    const double* part_extremes, double* extremes, double* out,
    Int batch, Int n, Int n_parts, double fraction
) {
    EACH_BLOCK(task, batch * n_parts) {
        const Int b = task / n_parts, own_part = task % n_parts;
        Range range = {INFINITE, -INFINITE};
        EACH_IN_BLOCK(p, n_parts) {
            range.least = fmin(range.least, part_extremes[b * n_parts + p]);
            range.largest = fmax(range.largest, part_extremes[(batch + b) * n_parts + p]);
        }
        const auto [least, largest] = widest_across_block(range);

        const Part part(n, own_part, n_parts);
        const double min_violation = fraction * (largest - least);
        Sums<4> sums = {};
        EACH_IN_BLOCK(offset, part.end - part.begin) {
            const Int i = b * n + part.begin + offset;
            const bool rises = x[i] < high[i] && g[i] <= largest - min_violation;
            const bool falls = x[i] > low[i] && g[i] >= least + min_violation;
            sums.of[0] += x[i] * x[i];
            sums.of[1] += rises || falls;
            sums.of[2] += fabs(x[i]);
            sums.of[3] += x[i] * g[i];
        }
        sums = sum_across_block(sums);
        if (threadIdx.x > 0) continue;
        double* column = out + b * 5 * n_parts + own_part;
        column[0] = own_part == 0 ? largest - least : 0;
        for (int s = 0; s < 4; s++) column[(s + 1) * n_parts] = sums.of[s];
        if (own_part == 0) {
            extremes[b] = least;
            extremes[batch + b] = largest;
        }
    }
}
