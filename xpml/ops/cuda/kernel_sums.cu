// One block for each row of products, whose kernel values are never stored.
#include "forms.cuh"

extern "C" __global__ void kernel_sums(
    const T* products, const T* weights, double* out, Int batch, Int rows, Int width,
    Int kind, double gamma, double coef0, Int degree, double min_exponent
) {
    const Form form = {kind, (T)gamma, (T)coef0, degree, (T)min_exponent};
    EACH_BLOCK(line, batch * rows) {
        T total = 0;
        EACH_IN_BLOCK(j, width) {
            total += form(products[line * width + j]) * weights[line / rows * width + j];
        }
        const double sum = sum_across_block(Sums<1>{total}).of[0];
        if (threadIdx.x == 0) out[line] = sum;
    }
}
