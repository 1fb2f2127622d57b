// Each chunk of rows has its own table, and the launcher sums the tables. A thread has one column
// of one table, for one range of the labels, and adds its rows in order. `weights` and `before` may
// be null.
extern "C" __global__ void segment_sums(
    const void* rows, Int row_bytes, const double* shift, const Int* labels, const double* weights,
    const Int* before, double* tables, double* ones,
    Int n, Int d, Int k, Int n_chunks, Int n_ranges
) {
    const Floats X = {rows, row_bytes};
    const Int width = d + 2;
    EACH_IN_GRID(chunk, n_chunks) ones[chunk] = 1;
    EACH_IN_GRID(task, n_chunks * n_ranges * width) {
        const Int column = task % width;
        const Int chunk = task / width / n_ranges;
        const Part mine(k, task / width % n_ranges, n_ranges);
        const Part chunk_rows(n, chunk, n_chunks);
        const auto is_mine = [&](Int label) { return mine.begin <= label && label < mine.end; };
        double* sums = tables + chunk * k * width + column;
        for (Int label = mine.begin; label < mine.end; label++) sums[label * width] = 0;
        for (Int row = chunk_rows.begin; row < chunk_rows.end; row++) {
            const Int to = labels[row];
            const Int from = before ? before[row] : -1;
            if (to == from || !(is_mine(to) || is_mine(from))) continue;
            const double weight = weights ? weights[row] : 1.0;
            if (weight == 0) continue;
            const double entry = column < d ? X[row * d + column] - shift[column] : 1.0;
            const double term = column > d ? 1.0 : weight * entry;
            if (is_mine(to)) sums[to * width] += term;
            if (is_mine(from)) sums[from * width] -= term;
        }
    }
}
