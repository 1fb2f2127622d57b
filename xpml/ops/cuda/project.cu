// One block for each problem.
#include "projection.cuh"

extern "C" __global__ void project(
    const double* v, const double* low, const double* high, double* out, Int batch, Int n
) {
    EACH_BLOCK(problem, batch) {
        const Int first = problem * n;
        const Box box = {low + first, high + first, n};
        const double t = box.find_shift(v + first, 0);
        EACH_IN_BLOCK(i, n) out[first + i] = box.clip(v[first + i] - t, i);
    }
}
