// One thread for each column of each run of rows. It adds its rows in order into the run's own
// table, which starts at zero, and the launcher sums the tables.
extern "C" __global__ void segment_sums(
    const T* X, const double* shift, const Int* labels, const double* weights, double* tables,
    Int rows, Int d, Int k, Int runs
) {
    EACH_IN_GRID(task, runs * (d + 2)) {
        const Int run = task / (d + 2), column = task % (d + 2);
        double* sums = tables + run * k * (d + 2) + column;
        for (Int row = rows * run / runs; row < rows * (run + 1) / runs; row++) {
            if (weights[row] != 0) {
                const double term = column < d ? X[row * d + column] - shift[column] : 1.0;
                sums[labels[row] * (d + 2)] += column > d ? 1.0 : weights[row] * term;
            }
        }
    }
}
