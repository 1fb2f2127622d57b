// One thread for each row, which it augments on the way into its registers. The centres come
// augmented, and are one group. `margin` and `floor` are those of `augment_for_bounds`, and the
// upper bound adds back, with room to spare, what they take off both rows.
#include "narrow.cuh"

extern "C" __global__ void nearest_centres(
    const void* rows, Int row_bytes, const double* shift, const T* centres,
    Int* labels, double* upper, T* lower, Int n, Int d, Int k,
    double scale, double margin, double floor, double limit
) {
    const Floats X = {rows, row_bytes};
    EACH_BLOCK(task, parts(n, THREADS)) {
        const Int row = task * THREADS + threadIdx.x;
        Row left;
        T norm = 0;
        // The row is [-2z, 1, |z|^2], so the norm is complete when its turn comes.
        left.fill(row < n ? d + 2 : 0, [&](int j) -> T {
            if (j == d) return 1;
            if (j > d) {
                norm = norm * (T)(1 - margin) - (T)floor;
                return norm;
            }
            const T z = fmin(fmax((X[row * d + j] - shift[j]) * scale, -limit), limit);
            norm += z * z;
            return -2 * z;
        });
        T best = (T)INFINITE;
        T second = (T)INFINITE;
        Int label = 0;
        left.each_product(centres, d + 2, Part(k, 0, 1), [&](Int centre, T score) {
            second = fmin(second, fmax(best, score));
            if (score < best) {
                best = score;
                label = centre;
            }
        });
        if (row >= n) continue;
        const double norms = (double)fabs(norm) + centres[label * (d + 2) + d];
        const double squared_upper = best + norms * 2.1 * margin + 8 * floor;
        labels[row] = label;
        upper[row] = norms < limit * limit / 2 ? sqrt(squared_upper) : INFINITE;
        lower[row] = sqrt(fmax(second, (T)0));
    }
}
