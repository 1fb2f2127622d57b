// One thread for each row. Scores are centres by rows, so that neighbouring threads read
// neighbouring addresses, and next_best are groups by rows for the same reason.
extern "C" __global__ void two_lowest(
    const T* scores, Int* labels, T* best, T* next_best, Int n, Int n_groups, Int group_size
) {
    EACH_IN_GRID(row, n) {
        T lowest = (T)INFINITE;
        T runner_up = (T)INFINITE;  // in the group of the lowest
        Int label = 0;
        for (Int group = 0; group < n_groups; group++) {
            T first = (T)INFINITE;
            T second = (T)INFINITE;
            Int leader = 0;
            for (Int centre = group * group_size; centre < (group + 1) * group_size; centre++) {
                const T score = scores[centre * n + row];
                second = fmin(second, fmax(first, score));
                if (score < first) {
                    first = score;
                    leader = centre;
                }
            }
            next_best[group * n + row] = first;
            if (first < lowest) {
                lowest = first;
                runner_up = second;
                label = leader;
            }
        }
        next_best[label / group_size * n + row] = runner_up;
        labels[row] = label;
        best[row] = lowest;
    }
}
