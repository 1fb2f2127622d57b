// One block for each share of each problem. `out` is (2, batch, shares).
#include "projection.cuh"

extern "C" __global__ void gradient_extremes(
    const double* x, const double* gradient, const double* low, const double* high, double* out,
    Int batch, Int n, Int shares
) {
    EACH_BLOCK(task, batch * shares) {
        const Share share(n, task % shares, shares);
        const Int first = task / shares * n + share.begin;
        const Box box = {low + first, high + first, share.end - share.begin};
        const Range range = box.extremes(x + first, gradient + first);
        if (threadIdx.x == 0) out[task] = range.least, out[batch * shares + task] = range.largest;
    }
}
