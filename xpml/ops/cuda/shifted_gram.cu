// One thread for each entry of the columns [1, X, y], whose product cuBLAS then takes.
extern "C" __global__ void shifted_gram(
    const void* rows, Int row_bytes, const double* y, const double* weights, const double* origin,
    double* out, Int n, Int d, Int targets
) {
    const Floats X = {rows, row_bytes};
    const Int width = 1 + d + targets;
    EACH_IN_GRID(place, n * width) {
        const Int row = place / width;
        const Int j = place % width - 1;  // the column of [X, y]; -1 for the column of ones
        double entry = 1;
        if (j >= 0) entry = (j < d ? X[row * d + j] : y[row * targets + j - d]) - origin[j];
        out[place] = weights ? entry * sqrt(weights[row]) : entry;
    }
}
