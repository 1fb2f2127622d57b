// As sparse_times.cu. `following` holds the previous vectors at first, and one thread reads and
// writes each of its entries.
#include "sparse.cuh"

extern "C" __global__ void sparse_recurrence(
    const void* data, Int bytes, const int* indices, const Int* indptr,
    const double* current, double* following, Int n, Int width, double shift, double gain
) {
    const Sparse A = {{data, bytes}, indices, indptr};
    const auto term = [&](Int at, Int column) {
        return A.data[at] * current[A.indices[at] * width + column];
    };
    const auto finish = [&](Int at, double product) {
        following[at] = (product - shift * current[at]) * gain - following[at];
    };
    finish_segments(indptr, n, width, term, [](double a, double b) { return a + b; }, finish);
}
