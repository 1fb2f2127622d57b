// One thread for each pair, which walks along both rows at once. p is 1, 2 or infinite.
#include "sparse.cuh"

extern "C" __global__ void sparse_distances(
    const void* A_values, Int A_bytes, const int* A_columns, const Int* A_starts,
    const void* B_values, Int B_bytes, const int* B_columns, const Int* B_starts,
    const Int* rows, const Int* others, double* out, Int pairs, double p
) {
    const Sparse A = {{A_values, A_bytes}, A_columns, A_starts};
    const Sparse B = {{B_values, B_bytes}, B_columns, B_starts};
    EACH_IN_GRID(pair, pairs) {
        Int i = A.indptr[rows[pair]], j = B.indptr[others[pair]];
        const Int i_end = A.indptr[rows[pair] + 1], j_end = B.indptr[others[pair] + 1];
        double total = 0;
        while (i < i_end || j < j_end) {
            const bool mine = i < i_end && (j == j_end || A.indices[i] <= B.indices[j]);
            const bool theirs = j < j_end && (i == i_end || B.indices[j] <= A.indices[i]);
            const double size = fabs((mine ? A.data[i] : 0) - (theirs ? B.data[j] : 0));
            total = p > 2 ? fmax(total, size) : total + (p == 2 ? size * size : size);
            i += mine, j += theirs;
        }
        out[pair] = p == 2 ? sqrt(total) : total;
    }
}
