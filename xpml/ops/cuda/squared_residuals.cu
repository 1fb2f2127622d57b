#include "row_squares.cuh"

extern "C" __global__ void squared_residuals(
    const void* rows, Int row_bytes, const void* centres, Int centre_bytes, const Int* labels,
    double* out, Int n, Int d, Int lanes
) {
    const Floats X = {rows, row_bytes};
    const Floats C = {centres, centre_bytes};
    const auto gap = [&](Int row, Int j) { return X[row * d + j] - C[labels[row] * d + j]; };
    row_squares(out, n, d, lanes, INFINITE, gap);
}
