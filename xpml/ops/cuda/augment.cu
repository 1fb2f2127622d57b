// `lanes` neighbouring threads share each row, so that they read neighbouring addresses.
extern "C" __global__ void augment(
    const void* rows, Int row_bytes, const double* shift, void* out, Int out_bytes,
    Int n, Int d, Int lanes, double scale, double shrink, double floor, double limit
) {
    __shared__ double norms[THREADS];
    const Floats X = {rows, row_bytes};
    const auto store = [&](Int i, double value) -> double {  // and give it back as rounded
        if (out_bytes == 4) return ((float*)out)[i] = value;
        return ((double*)out)[i] = value;
    };
    const Int lane = threadIdx.x % lanes;
    const Int together = THREADS / lanes;
    EACH_BLOCK(task, parts(n, together)) {
        const Int row = task * together + threadIdx.x / lanes;
        double norm = 0;
        for (Int j = lane; row < n && j < d; j += lanes) {
            const double scaled = (X[row * d + j] - shift[j]) * scale;
            const double z = store(row * (d + 2) + j, fmin(fmax(scaled, -limit), limit));
            norm += z * z;
        }
        norms[threadIdx.x] = norm;
        __syncthreads();
        if (row < n && lane == 0) {
            for (Int other = 1; other < lanes; other++) norm += norms[threadIdx.x + other];
            store(row * (d + 2) + d, norm * shrink - floor);
            store(row * (d + 2) + d + 1, 1);
        }
        __syncthreads();
    }
}
