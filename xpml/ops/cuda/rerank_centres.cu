// Each thread looks at one row's bounds. The whole block then takes each ambiguous row in turn,
// with a thread for each centre.
#include "distance.cuh"

extern "C" __global__ void rerank_centres(
    const void* rows, Int row_bytes, const double* centres, Int* labels, double* upper,
    const void* lower_bounds, Int bound_bytes, Int n, Int d, Int k, Int group_size, double unit
) {
    __shared__ bool ambiguous[THREADS];
    const Floats X = {rows, row_bytes};
    const Floats lower = {lower_bounds, bound_bytes};
    const Int n_groups = parts(k, group_size);
    EACH_BLOCK(task, parts(n, THREADS)) {
        const Int own = task * THREADS + threadIdx.x;
        bool is_ambiguous = false;
        for (Int group = 0; own < n && group < n_groups; group++) {
            is_ambiguous |= !(upper[own] < lower[own * n_groups + group]);
        }
        ambiguous[threadIdx.x] = is_ambiguous;
        if (!sum_across_block(Sums<1>{(double)is_ambiguous}).of[0]) continue;
        for (int t = 0; t < THREADS; t++) {
            if (!ambiguous[t]) continue;
            const Int row = task * THREADS + t;
            Entry<double> best = {INFINITE, 0};
            EACH_IN_BLOCK(centre, k) {
                const bool is_far = lower[row * n_groups + centre / group_size] > upper[row];
                if (is_far && centre != labels[row]) continue;
                const auto difference = [&](Int j) {
                    return X[row * d + j] * unit - centres[centre * d + j] * unit;
                };
                const Entry<double> found = {minkowski_norm(difference, d, 2), centre};
                if (found < best) best = found;
            }
            best = least_across_block(best);
            if (row == own) {
                labels[row] = best.position;
                upper[row] = INFINITE;
            }
        }
        __syncthreads();  // the next task overwrites the flags
    }
}
