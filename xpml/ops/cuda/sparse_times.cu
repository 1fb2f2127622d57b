// Neighbouring threads have neighbouring outputs of one row, so they read W's rows together.
#include "sparse.cuh"

extern "C" __global__ void sparse_times(
    const void* data, Int bytes, const int* indices, const Int* indptr,
    const void* weights, Int weight_bytes, double* out, Int n, Int outputs
) {
    const Sparse X = {{data, bytes}, indices, indptr};
    const Floats W = {weights, weight_bytes};
    const auto term = [&](Int at, Int output) {
        return X.data[at] * W[X.indices[at] * outputs + output];
    };
    reduce_segments(indptr, n, outputs, out, term, [](double a, double b) { return a + b; });
}
