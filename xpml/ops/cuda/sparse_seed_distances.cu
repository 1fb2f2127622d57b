// One thread for each seed and row, which walks along both at once.
#include "sparse.cuh"

extern "C" __global__ void sparse_seed_distances(
    const void* data, Int bytes, const int* indices, const Int* indptr, const Int* seeds,
    double* out, Int count, Int n, double scale, double limit
) {
    const Sparse X = {{data, bytes}, indices, indptr};
    EACH_IN_GRID(task, count * n) {
        const Int seed = seeds[task / n];
        const Int row = task % n;
        const Int i_end = indptr[row + 1];
        const Int j_end = indptr[seed + 1];
        double sum = 0;
        for (Int i = indptr[row], j = indptr[seed]; i < i_end || j < j_end;) {
            const bool from_row = i < i_end && (j == j_end || indices[i] <= indices[j]);
            const bool from_seed = j < j_end && (i == i_end || indices[j] <= indices[i]);
            const double gap = ((from_row ? X.data[i] : 0) - (from_seed ? X.data[j] : 0)) * scale;
            sum = fma(gap, gap, sum);
            if (from_row) i++;
            if (from_seed) j++;
        }
        out[task] = fmin(sum, limit);
    }
}
