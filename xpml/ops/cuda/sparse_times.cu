// Neighbouring threads have neighbouring outputs of one row, so they read W's rows together.
#include "sparse.cuh"

extern "C" __global__ void sparse_times(
    const void* values, Int bytes, const int* columns, const Int* starts,
    const void* weights, Int weight_bytes, double* out, Int n, Int outputs
) {
    const Sparse X = {{values, bytes}, columns, starts};
    const Floats W = {weights, weight_bytes};
    const auto term = [&](Int at, Int output) {
        return X.data[at] * W[X.indices[at] * outputs + output];
    };
    merge_runs(starts, n, outputs, out, term, [](double a, double b) { return a + b; });
}
