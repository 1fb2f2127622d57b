// Each chunk of rows has its own table, and the launcher sums the tables. A block has one label's
// row of one table. It looks at THREADS rows at a time, and adds those of its label in order, with
// a thread for each entry: a row's columns are distinct. `weights` and `before` may be null.
#include "sparse.cuh"

extern "C" __global__ void sparse_segment_sums(
    const void* data, Int bytes, const int* indices, const Int* indptr, const double* shift,
    const Int* labels, const double* weights, const Int* before, double* tables, double* ones,
    Int n, Int d, Int k, Int n_chunks
) {
    __shared__ int signs[THREADS];  // 1 for a row that comes, and -1 for one that leaves
    const Sparse X = {{data, bytes}, indices, indptr};
    EACH_IN_GRID(chunk, n_chunks) ones[chunk] = 1;
    EACH_BLOCK(task, n_chunks * k) {
        const Int label = task % k;
        const Part rows(n, task / k, n_chunks);
        double* sums = tables + task * (d + 2);
        EACH_IN_BLOCK(j, d) sums[j] = 0;
        double total_weight = 0, count = 0;
        for (Int first = rows.begin; first < rows.end; first += THREADS) {
            const Int own = first + threadIdx.x;
            int sign = 0;
            if (own < rows.end && !(weights && weights[own] == 0)) {
                sign = (labels[own] == label) - (before && before[own] == label);
            }
            signs[threadIdx.x] = sign;
            if (!sum_across_block(Sums<1>{(double)(sign != 0)}).of[0]) continue;
            for (int t = 0; t < THREADS; t++) {
                if (!signs[t]) continue;
                const Int row = first + t;
                const double weight = signs[t] * (weights ? weights[row] : 1.0);
                for (Int at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += THREADS) {
                    sums[indices[at]] += weight * X.data[at];
                }
                total_weight += weight;
                count += signs[t];
                __syncthreads();  // the next row may have the same columns
            }
            __syncthreads();  // the next rows overwrite the signs
        }
        EACH_IN_BLOCK(j, d) {
            if (shift[j] != 0) sums[j] -= total_weight * shift[j];
        }
        if (threadIdx.x == 0) {
            sums[d] = total_weight;
            sums[d + 1] = count;
        }
    }
}
