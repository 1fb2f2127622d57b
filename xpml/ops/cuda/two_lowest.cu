// One thread for each row. Scores are centres by rows, so that neighbouring threads read
// neighbouring addresses, and next_best are groups by rows for the same reason.
extern "C" __global__ void two_lowest(
    const T* scores, Int* labels, T* best, T* next_best, Int rows, Int groups, Int run
) {
    EACH_IN_GRID(row, rows) {
        T least = (T)INFINITE, runner_up = (T)INFINITE;
        Int label = 0;
        for (Int group = 0; group < groups; group++) {
            T first = (T)INFINITE, second = (T)INFINITE;
            Int leader = 0;
            for (Int centre = group * run; centre < (group + 1) * run; centre++) {
                const T score = scores[centre * rows + row];
                second = fmin(second, fmax(first, score));
                if (score < first) first = score, leader = centre;
            }
            next_best[group * rows + row] = first;
            if (first < least) least = first, runner_up = second, label = leader;
        }
        next_best[label / run * rows + row] = runner_up;
        labels[row] = label;
        best[row] = least;
    }
}
