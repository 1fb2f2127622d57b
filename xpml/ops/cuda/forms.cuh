// As `KernelForm` and `kernel_values` in kernels.py.
enum Kind { RBF, POLY, SIGMOID };  // any other number is the identity

struct Form {
    Int kind;
    T gamma, coef0;
    Int degree;
    T min_exponent;

    __device__ T operator()(T product) const {
        if (kind == RBF) return exp(fmax(fmin(product * -gamma, (T)0), min_exponent));
        if (kind == SIGMOID) return tanh(product * gamma + coef0);
        if (kind != POLY) return product;
        T base = product * gamma + coef0;
        T power = 1;
        for (Int left = degree; left > 0; left /= 2, base *= base) {
            if (left % 2) power *= base;
        }
        return power;
    }
};
