// One block for each band of each matrix's columns. K is symmetric, so the product is a sum of its
// rows, and those whose factor is zero are not read. Each group of threads takes a part of the rows.
const int AT_ONCE = 8;  // rows that a thread asks for before it waits for any

#define EACH_ROW(u, i) for (int u = 0, i = first; u < AT_ONCE; u++, i += n_groups)

extern "C" __global__ void batch_times(
    const T* K, const double* v, double* out, Int batch, Int q, Int band
) {
    __shared__ T totals[THREADS];
    const int n_groups = THREADS / band, group = threadIdx.x / band;
    const Int n_bands = parts(q, band);
    EACH_BLOCK(task, batch * n_bands) {
        const Int b = task / n_bands;
        const Int j = task % n_bands * band + threadIdx.x % band;
        T total = 0;
        for (Int first = group; first < q && j < q; first += AT_ONCE * n_groups) {
            T factors[AT_ONCE], values[AT_ONCE];
            EACH_ROW(u, i) factors[u] = i < q ? v[b * q + i] : 0;
            EACH_ROW(u, i) values[u] = factors[u] != 0 ? K[(b * q + i) * q + j] : 0;
            EACH_ROW(u, i) if (factors[u] != 0) total = fma(factors[u], values[u], total);
        }
        totals[threadIdx.x] = total;
        __syncthreads();
        if (group == 0 && j < q) {
            for (int t = threadIdx.x + band; t < THREADS; t += band) total += totals[t];
            out[b * q + j] = total;
        }
        __syncthreads();
    }
}
