// One block for each row of products, whose kernel values are never stored.
enum Kind { RBF, POLY, SIGMOID };  // any other number is the identity

extern "C" __global__ void kernel_sums(
    const T* products, const T* weights, double* out, Int batch, Int rows, Int width,
    Int kind, double gamma, double coef0, Int degree, double lowest_exponent
) {
    EACH_BLOCK(line, batch * rows) {
        T total = 0;
        EACH_IN_BLOCK(j, width) {
            T value = products[line * width + j];
            if (kind == RBF) {
                value = exp(fmax(fmin(value * (T)-gamma, (T)0), (T)lowest_exponent));
            } else if (kind == SIGMOID) {
                value = tanh(value * (T)gamma + (T)coef0);
            } else if (kind == POLY) {
                T base = value * (T)gamma + (T)coef0;
                value = 1;
                for (Int left = degree; left > 0; left /= 2, base *= base) {
                    if (left % 2) value *= base;
                }
            }
            total += value * weights[line / rows * width + j];
        }
        const double sum = across_block((double)total, [](double a, double b) { return a + b; });
        if (threadIdx.x == 0) out[line] = sum;
    }
}
