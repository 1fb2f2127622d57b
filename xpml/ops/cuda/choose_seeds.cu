// It is launched for each `seed` from 0 to n_seeds, and a block has one part of the rows. A launch
// leaves each part's error under each trial of its seed. In the next, every block sums those in the
// same order, so all choose the same trial and bring their rows up to date with it.
extern "C" __global__ void choose_seeds(
    const double* weights, const double* given, const Int* candidates, const double* squares,
    double* errors, Int* chosen, double* to_nearest,
    Int seed, Int n_seeds, Int n_trials, Int n, Int n_parts
) {
    const Int first_trial = seed * n_trials;
    const double* to_chosen = given;  // which changes nothing, before the first choice
    if (seed > 0) {
        Entry<double> best = {INFINITE, first_trial - n_trials};
        EACH_IN_BLOCK(i, n_trials) {
            Entry<double> trial = {0, first_trial - n_trials + i};
            const double* by_part = errors + trial.position * n_parts;
            for (Int part = 0; part < n_parts; part++) trial.value += by_part[part];
            if (trial < best) best = trial;
        }
        best = least_across_block(best);
        if (blockIdx.x == 0 && threadIdx.x == 0) chosen[seed - 1] = candidates[best.position];
        to_chosen = squares + best.position * n;
    }
    const double* before = seed > 0 ? to_nearest : given;
    EACH_BLOCK(part, n_parts) {
        const Part rows(n, part, n_parts);
        // A thread has the same rows in both loops, so it reads only what it has written.
        for (Int row = rows.begin + threadIdx.x; row < rows.end; row += THREADS) {
            to_nearest[row] = fmin(before[row], to_chosen[row]);
        }
        for (Int trial = first_trial; seed < n_seeds && trial < first_trial + n_trials; trial++) {
            Sums<1> error = {};
            for (Int row = rows.begin + threadIdx.x; row < rows.end; row += THREADS) {
                error.of[0] += weights[row] * fmin(to_nearest[row], squares[trial * n + row]);
            }
            error = sum_across_block(error);
            if (threadIdx.x == 0) errors[trial * n_parts + part] = error.of[0];
        }
    }
}
