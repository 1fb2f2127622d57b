// Each thread looks at one row's bounds. The whole block then takes each row that is in doubt, with
// a thread for each centre.
#include "distance.cuh"

extern "C" __global__ void settle_centres(
    const void* rows, Int row_bytes, const double* centres, Int* labels, double* upper,
    const void* lower_bounds, Int bound_bytes, Int n, Int d, Int k, Int run, double unit
) {
    __shared__ bool doubtful[THREADS];
    const Floats X = {rows, row_bytes}, lower = {lower_bounds, bound_bytes};
    const Int groups = parts(k, run);
    EACH_BLOCK(task, parts(n, THREADS)) {
        const Int own = task * THREADS + threadIdx.x;
        bool in_doubt = false;
        for (Int group = 0; own < n && group < groups; group++) {
            in_doubt |= !(upper[own] < lower[own * groups + group]);
        }
        doubtful[threadIdx.x] = in_doubt;
        if (!sum_across_block(Sums<1>{(double)in_doubt}).of[0]) continue;
        for (int t = 0; t < THREADS; t++) {
            if (!doubtful[t]) continue;
            const Int row = task * THREADS + t;
            Entry<double> best = {INFINITE, 0};
            EACH_IN_BLOCK(centre, k) {
                if (lower[row * groups + centre / run] > upper[row] && centre != labels[row]) continue;
                const auto difference = [&](Int j) {
                    return X[row * d + j] * unit - centres[centre * d + j] * unit;
                };
                const Entry<double> found = {minkowski_norm(difference, d, 2), centre};
                if (found < best) best = found;
            }
            best = least_across_block(best);
            if (row == own) labels[row] = best.position, upper[row] = INFINITE;
        }
        __syncthreads();  // the next task overwrites the flags
    }
}
