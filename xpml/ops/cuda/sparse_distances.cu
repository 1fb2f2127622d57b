// One thread for each pair, which walks along both rows at once. p is 1, 2 or infinite.
#include "sparse.cuh"

extern "C" __global__ void sparse_distances(
    const void* A_data, Int A_bytes, const int* A_indices, const Int* A_indptr,
    const void* B_data, Int B_bytes, const int* B_indices, const Int* B_indptr,
    const Int* rows, const Int* others, double* out, Int pairs, double p
) {
    const Sparse A = {{A_data, A_bytes}, A_indices, A_indptr};
    const Sparse B = {{B_data, B_bytes}, B_indices, B_indptr};
    EACH_IN_GRID(pair, pairs) {
        Int i = A.indptr[rows[pair]];
        Int j = B.indptr[others[pair]];
        const Int i_end = A.indptr[rows[pair] + 1];
        const Int j_end = B.indptr[others[pair] + 1];
        double total = 0;
        while (i < i_end || j < j_end) {
            const bool from_A = i < i_end && (j == j_end || A.indices[i] <= B.indices[j]);
            const bool from_B = j < j_end && (i == i_end || B.indices[j] <= A.indices[i]);
            const double size = fabs((from_A ? A.data[i] : 0) - (from_B ? B.data[j] : 0));
            total = p > 2 ? fmax(total, size) : total + (p == 2 ? size * size : size);
            if (from_A) i++;
            if (from_B) j++;
        }
        out[pair] = p == 2 ? sqrt(total) : total;
    }
}
