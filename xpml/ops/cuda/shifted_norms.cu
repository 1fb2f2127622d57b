#include "row_squares.cuh"

extern "C" __global__ void shifted_norms(
    const void* rows, Int row_bytes, const double* shift, double* out,
    Int n, Int d, Int lanes, double scale, double limit
) {
    const Floats X = {rows, row_bytes};
    const auto gap = [&](Int row, Int j) { return (X[row * d + j] - shift[j]) * scale; };
    row_squares(out, n, d, lanes, limit, gap);
}
