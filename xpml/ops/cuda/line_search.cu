#include "loss.cuh"

// What a machine's next pass over its rows is for. The launcher knows that DONE is 0.
typedef double Stage;
constexpr Stage DONE = 0, DRIFT = 1, LENGTH = 2, BALANCE = 3, SHIFT = 4;

// The constants of ops/newton/line_search.py.
struct Rules {
    double max_trials, min_bracket, max_growth, shrinkage, slope_tol, overshot, balance_tol, tiny;
};

// One machine's search. The launcher reads the first four fields.
struct Search {
    double stage, length, drift, shift;
    double trial, too_short, too_long, n_trials, tol;
    double unit;  // the shift for a trial of 1

    __device__ void open_bracket(Stage next, double tolerance) {
        stage = next;
        trial = 1;
        too_short = 0;
        too_long = INFINITE;
        n_trials = 0;
        tol = tolerance;
    }

    // One step of bracketed_newton, from the derivatives at the trial. False if that was the last.
    __device__ bool narrow(double first, double second, const Rules& rules) {
        if (first < 0) too_short = trial;
        else too_long = trial;
        const double root = trial - first / second;
        const bool has_overshot = stage == LENGTH && !(root >= rules.overshot * trial);
        const bool is_wide = too_short < too_long * (1 - rules.min_bracket);
        if (!((fabs(first) > tol || has_overshot) && is_wide)) return false;
        if (fabs(root - trial) < rules.min_bracket * trial) return false;
        if (++n_trials == rules.max_trials) {
            trial = too_short;
            return false;
        }
        if (too_short < root && root < too_long) trial = root;
        else if (too_short > 0) trial = fmin(sqrt(too_short * too_long), rules.max_growth * trial);
        else trial /= rules.shrinkage;
        return true;
    }
};

// One round of all machines' searches, with a block for each part of each machine.
//
// Each block adds up its machine's sums of the last round, and chooses the next trial. All get the
// same. It then sums its own rows for that trial. A round reads only what the last one wrote, so
// blocks need not wait for each other. The first has null for `last_searches`.
// Searches are (machines, 10), and sums (3, machines, n_parts).
extern "C" __global__ void line_search(
    const double* low, const double* high, const double* cost, const double* stiffness, Int squared,
    const double* scores, const double* curvatures, const double* change, Int free_intercept,
    const double* parabola_first, const double* parabola_second, const double* slopes,
    const double* constants, Int n, Int machines, Int n_parts,
    const double* last_searches, const double* last_sums, double* searches, double* out
) {
    const Loss loss = {low, high, cost, stiffness, squared};
    const Rules rules = *(const Rules*)constants;
    const Int n_tasks = machines * n_parts;
    EACH_BLOCK(t, n_tasks) {
        const Task task(t, n, n_parts);
        const Int j = task.machine;
        Search search = {DRIFT};
        if (last_searches) search = ((const Search*)last_searches)[j];

        Derivatives last = {};
        if (last_searches && search.stage != DONE) {
            EACH_IN_BLOCK(part, n_parts) {
                const double* of_part = last_sums + j * n_parts + part;
                for (int s = 0; s < 3; s++) last.of[s] += of_part[s * n_tasks];
            }
            last = sum_across_block(last);
        }
        const double first = last.of[0], size = last.of[1], second = last.of[2];

        const Stage after_length = free_intercept ? BALANCE : DONE;
        if (search.stage == DRIFT && (last_searches || !free_intercept)) {
            if (free_intercept) search.drift = -first / fmax(second, rules.tiny);
            if (slopes[j] < 0) search.open_bracket(LENGTH, -rules.slope_tol * slopes[j]);
            else search.stage = after_length;
            search.length = search.trial;
        } else if (search.stage == LENGTH) {
            const double slope = first + (parabola_first[j] + search.trial * parabola_second[j]);
            const double curvature = second + parabola_second[j];
            if (!search.narrow(slope, curvature, rules)) search.stage = after_length;
            search.length = search.trial;
        } else if (search.stage == BALANCE && !(fabs(first) > rules.balance_tol * size)) {
            search.stage = DONE;
        } else if (search.stage == BALANCE) {
            // Where no row is curved, the first trial is the width of a parabola.
            search.unit = second > 0 ? -first / second : (first > 0 ? -1 : 1) / stiffness[j];
            search.open_bracket(SHIFT, rules.balance_tol * size * fabs(search.unit));
            search.shift = search.unit;
        } else if (search.stage == SHIFT) {
            const double unit = search.unit;
            if (!search.narrow(first * unit, second * unit * unit, rules)) search.stage = DONE;
            search.shift = search.trial * unit;
        }
        if (t % n_parts == 0 && threadIdx.x == 0) ((Search*)searches)[j] = search;
        if (search.stage == DONE) continue;

        Derivatives sums = {};
        EACH_ENTRY(i, task) {
            if (search.stage == DRIFT) {
                sums.of[0] += curvatures[i] * change[i];
                sums.of[2] += curvatures[i];
            } else {
                const double rate = change[i] + search.drift;
                const double score = scores[i] + search.length * rate + search.shift;
                add_row(sums, loss.at(j, i, score), cost[i], search.stage == LENGTH ? rate : 1.0);
            }
        }
        store_sums(sums, out, t, n_tasks);
    }
}
