// One thread for each entry of `product`, which becomes the result. `previous` may be null.
extern "C" __global__ void recurrence_term(
    double* product, const double* current, const double* previous, Int size, double shift,
    double gain
) {
    EACH_IN_GRID(at, size) {
        product[at] = (product[at] - shift * current[at]) * gain - (previous ? previous[at] : 0);
    }
}
