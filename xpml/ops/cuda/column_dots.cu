// A block takes one part of the rows of `lanes` neighbouring columns, where `lanes` is a power of
// two. `out` is (n_parts, m). A null B stands for ones.
extern "C" __global__ void column_dots(
    const double* A, const double* B, double* out, Int n, Int m, Int lanes, Int n_parts
) {
    __shared__ double sums[THREADS];
    const Int groups = parts(m, lanes);
    EACH_BLOCK(task, n_parts * groups) {
        const Int part = task / groups;
        const Int column = task % groups * lanes + threadIdx.x % lanes;
        const Part rows(n, part, n_parts);
        const Int first = column < m ? rows.begin + threadIdx.x / lanes : rows.end;
        double total = 0;
        for (Int row = first; row < rows.end; row += THREADS / lanes) {
            const Int at = row * m + column;
            total += B ? A[at] * B[at] : A[at];
        }
        sums[threadIdx.x] = total;
        __syncthreads();
        for (Int stride = THREADS / 2; stride >= lanes; stride /= 2) {
            if (threadIdx.x < stride) sums[threadIdx.x] += sums[threadIdx.x + stride];
            __syncthreads();
        }
        if (threadIdx.x < lanes && column < m) out[part * m + column] = sums[threadIdx.x];
    }
}
