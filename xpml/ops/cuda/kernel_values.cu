// One thread for each entry, in place.
#include "forms.cuh"

extern "C" __global__ void kernel_values(
    T* products, Int count, Int kind, double gamma, double coef0, Int degree, double min_exponent
) {
    const Form form = {kind, (T)gamma, (T)coef0, degree, (T)min_exponent};
    EACH_IN_GRID(i, count) products[i] = form(products[i]);
}
