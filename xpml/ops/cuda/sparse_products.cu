// B's entries come sorted by column, and those in the column of A's entry i lie from first[i] to
// stop[i]. They belong to different rows, so a block adds them to its row of the result at once.
extern "C" __global__ void sparse_products(
    const void* A_values, Int A_bytes, const Int* starts, const Int* first, const Int* stop,
    const void* B_values, Int B_bytes, const Int* B_rows, double* out, Int m, Int n
) {
    const Floats A = {A_values, A_bytes}, B = {B_values, B_bytes};
    EACH_BLOCK(row, m) {
        double* sums = out + row * n;
        EACH_IN_BLOCK(j, n) sums[j] = 0;
        for (Int at = starts[row]; at < starts[row + 1]; at++) {
            const Int begin = first[at], count = stop[at] - begin;
            if (count) __syncthreads();
            EACH_IN_BLOCK(i, count) sums[B_rows[begin + i]] += A[at] * B[begin + i];
        }
    }
}
