// One thread for each row of A and each part of the rows of B. The launcher sums the parts.
#include "forms.cuh"
#include "narrow.cuh"

extern "C" __global__ void kernel_times(
    const T* A, const T* B, const T* weights, double* out,
    Int batch, Int m, Int c, Int width, Int n_parts,
    Int kind, double gamma, double coef0, Int degree, double min_exponent
) {
    const Form form = {kind, (T)gamma, (T)coef0, degree, (T)min_exponent};
    const Int bands = parts(m, THREADS);
    EACH_BLOCK(task, n_parts * batch * bands) {
        const Int row = task % bands * THREADS + threadIdx.x;
        const Int b = task / bands % batch;
        const Int part = task / bands / batch;
        Row left;
        left.fill(row < m ? width : 0, [&](int j) { return A[(b * m + row) * width + j]; });
        double total = 0;
        T recent = 0;  // in the kernel's precision, so it is kept to few terms
        left.each_product(B + b * c * width, width, Part(c, part, n_parts), [&](Int i, T product) {
            recent = fma(form(product), weights[b * c + i], recent);
            if (i % STAGED == 0) {
                total += recent;
                recent = 0;
            }
        });
        if (row < m) out[(part * batch + b) * m + row] = total + recent;
    }
}
