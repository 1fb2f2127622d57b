#include "sparse.cuh"

extern "C" __global__ void segment_totals(
    const void* data, Int bytes, const Int* starts, double* out, Int segments, Int largest
) {
    const Floats values = {data, bytes};
    const auto merge = [=](double a, double b) { return largest ? fmax(a, b) : a + b; };
    reduce_segments(starts, segments, 1, out, [&](Int at, Int) { return values[at]; }, merge);
}
