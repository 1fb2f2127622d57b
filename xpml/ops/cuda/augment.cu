// `lanes` neighbouring threads share each row, so that they read neighbouring addresses.
extern "C" __global__ void augment(
    const void* rows, Int row_bytes, const double* shift, T* out, Int n, Int d, Int lanes,
    double scale, double shrink, double floor, double limit
) {
    __shared__ double norms[THREADS];
    const Floats X = {rows, row_bytes};
    const Int lane = threadIdx.x % lanes, together = THREADS / lanes;
    EACH_BLOCK(task, parts(n, together)) {
        const Int row = task * together + threadIdx.x / lanes;
        double norm = 0;
        for (Int j = lane; row < n && j < d; j += lanes) {
            const T z = fmin(fmax((X[row * d + j] - shift[j]) * scale, -limit), limit);
            out[row * (d + 2) + j] = z;
            norm += (double)z * z;
        }
        norms[threadIdx.x] = norm;
        __syncthreads();
        if (row < n && lane == 0) {
            for (Int other = 1; other < lanes; other++) norm += norms[threadIdx.x + other];
            out[row * (d + 2) + d] = norm * shrink - floor;
            out[row * (d + 2) + d + 1] = 1;
        }
        __syncthreads();
    }
}
