// Sets out[row] to the sum of gap(row, j)^2 over the d columns, or to `limit` if that is less.
// `lanes` neighbouring threads share each row, so that they read neighbouring addresses.
template <typename Gap>
__device__ void row_squares(double* out, Int n, Int d, Int lanes, double limit, Gap gap) {
    __shared__ double sums[THREADS];
    const Int lane = threadIdx.x % lanes;
    const Int together = THREADS / lanes;
    EACH_BLOCK(task, parts(n, together)) {
        const Int row = task * together + threadIdx.x / lanes;
        double sum = 0;
        for (Int j = lane; row < n && j < d; j += lanes) {
            const double entry = gap(row, j);
            sum = fma(entry, entry, sum);
        }
        sums[threadIdx.x] = sum;
        __syncthreads();
        if (row < n && lane == 0) {
            for (Int other = 1; other < lanes; other++) sum += sums[threadIdx.x + other];
            out[row] = fmin(sum, limit);
        }
        __syncthreads();
    }
}
