// One thread for each row, which it augments on the way into its registers. The centres come
// augmented, and are one group. `margin` and `floor` are those of `augment_for_bounds`, and the
// upper bound adds back, with room to spare, what they take off both rows.
#include "narrow.cuh"

// A double as the nearest finite float, and the rest. For a float x, (x - high) - low is within
// float32's eps of the true difference. Near `high` the first subtraction is exact, and |low| is
// at most the difference; farther off, `low` is negligible. The margin has room for that.
struct Split {
    float high, low;
};

__device__ Split split(double value) {
    const double largest = 0x1.fffffep127;
    const float high = fmin(fmax(value, -largest), largest);
    return {high, (float)(value - high)};
}

extern "C" __global__ void nearest_centres(
    const void* rows, Int row_bytes, const double* shift, const T* centres,
    Int* labels, double* upper, T* lower, Int n, Int d, Int k,
    double scale, double margin, double floor, double limit
) {
    const Floats X = {rows, row_bytes};
    // Consumer cards are slow in float64. At such scales, a difference that overflows float32
    // would be clamped anyway, and one that underflows is covered by `floor`.
    const bool in_float32 = row_bytes == 4 && 0x1p-40 <= scale && scale <= 0x1p40;
    const T factor = scale, largest = limit, shrink = 1 - margin, lost = floor;
    const T added_back = 2.1 * margin;
    __shared__ Split shifts[ROW_SIZE];
    EACH_IN_BLOCK(j, d) shifts[j] = split(shift[j]);
    __syncthreads();
    EACH_BLOCK(task, parts(n, THREADS)) {
        const Int row = task * THREADS + threadIdx.x;
        Row left;
        T norm = 0;
        const auto augment = [&](auto coordinate) {  // to [-2z, 1, |z|^2]
            left.fill(row < n ? d : 0, [&](int j) {
                const T z = fmin(fmax((T)coordinate(j), -largest), largest);
                norm += z * z;
                return -2 * z;
            });
            norm = norm * shrink - lost;
            left.set(d, 1);
            left.set(d + 1, norm);
        };
        if (in_float32) {
            const float* x = (const float*)rows + (row < n ? row : 0) * d;
            augment([&](int j) { return ((x[j] - shifts[j].high) - shifts[j].low) * factor; });
        } else {
            augment([&](int j) { return (X[row * d + j] - shift[j]) * scale; });
        }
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
        const T norms = fabs(norm) + centres[label * (d + 2) + d];
        const T squared_upper = best + norms * added_back + 8 * lost;
        const T rounded_up = sqrt(squared_upper) * (T)(1 + 0x1p-22);
        labels[row] = label;
        upper[row] = norms < largest * largest / 2 ? rounded_up : (T)INFINITE;
        lower[row] = sqrt(fmax(second, (T)0));
    }
}
