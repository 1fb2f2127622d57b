// Each run of rows has its own table, and the launcher sums the tables. A thread has one column of
// one table, for one share of the labels, and adds its rows in order. `before` may be null.
extern "C" __global__ void segment_sums(
    const void* rows, Int row_bytes, const double* shift, const Int* labels, const double* weights,
    const Int* before, double* tables, Int n, Int d, Int k, Int runs, Int shares
) {
    const Floats X = {rows, row_bytes};
    const Int width = d + 2;
    EACH_IN_GRID(task, runs * shares * width) {
        const Int column = task % width, run = task / width / shares;
        const Share mine(k, task / width % shares, shares), run_rows(n, run, runs);
        const auto is_mine = [&](Int label) { return mine.begin <= label && label < mine.end; };
        double* sums = tables + run * k * width + column;
        for (Int label = mine.begin; label < mine.end; label++) sums[label * width] = 0;
        for (Int row = run_rows.begin; row < run_rows.end; row++) {
            const Int to = labels[row], from = before ? before[row] : -1;
            if (to == from || !(is_mine(to) || is_mine(from)) || weights[row] == 0) continue;
            const double entry = column < d ? X[row * d + column] - shift[column] : 1.0;
            const double term = column > d ? 1.0 : weights[row] * entry;
            if (is_mine(to)) sums[to * width] += term;
            if (is_mine(from)) sums[from * width] -= term;
        }
    }
}
