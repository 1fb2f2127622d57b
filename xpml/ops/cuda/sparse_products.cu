// B's entries come sorted by column, and those in the column of A's entry i lie from first[i] to
// stop[i]. They belong to different rows, so a block adds them to its row of the result at once.
extern "C" __global__ void sparse_products(
    const void* A_data, Int A_bytes, const Int* A_indptr, const Int* first, const Int* stop,
    const void* B_data, Int B_bytes, const Int* B_rows, double* out, Int m, Int n
) {
    const Floats A = {A_data, A_bytes};
    const Floats B = {B_data, B_bytes};
    EACH_BLOCK(row, m) {
        double* sums = out + row * n;
        EACH_IN_BLOCK(j, n) sums[j] = 0;
        for (Int at = A_indptr[row]; at < A_indptr[row + 1]; at++) {
            const Int begin = first[at];
            const Int count = stop[at] - begin;
            if (count) __syncthreads();
            EACH_IN_BLOCK(i, count) sums[B_rows[begin + i]] += A[at] * B[begin + i];
        }
    }
}
