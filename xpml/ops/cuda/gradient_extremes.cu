// One block for each part of each problem. `out` is (2, batch, n_parts).
#include "projection.cuh"

extern "C" __global__ void gradient_extremes(
    const double* x, const double* gradient, const double* low, const double* high, double* out,
    Int batch, Int n, Int n_parts
) {
    EACH_BLOCK(task, batch * n_parts) {
        const Part part(n, task % n_parts, n_parts);
        const Int first = task / n_parts * n + part.begin;
        const Box box = {low + first, high + first, part.end - part.begin};
        const Range range = box.extremes(x + first, gradient + first);
        if (threadIdx.x == 0) {
            out[task] = range.least;
            out[batch * n_parts + task] = range.largest;
        }
    }
}
