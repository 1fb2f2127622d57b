// One block takes one problem through its steps, as svm/dual/projected_gradient.py defines them.
// Thread t owns the entries t, t + THREADS, ... The points and the gradients change in place.
// A problem has one or two sides of m entries each, which are projected separately.
//
// At a step that moves more than `max_own_rows` entries, the block pauses: it leaves its move in
// `moves`, and the next launch resumes with that move's product in `changes`. The move of a
// problem that has finished is zero. With no `progress`, no step may pause.
#include "projection.cuh"

const int OWN = LARGEST_PROBLEM / THREADS;  // entries of a thread

#define EACH_OWN(u, i) for (int u = 0, i = threadIdx.x; u < OWN; u++, i += THREADS) if (i < q)

// What a problem's steps carry from one launch to the next: a row of `progress`.
struct Progress {
    double is_paused, step, length;
    double shift_rates[2];  // the last projection's shift over its length predicts the next
};

// The rows of K whose entries have moved. Offsets within one K fit 32 bits.
struct MovedRows {
    int offsets[LARGEST_PROBLEM];
    T factors[LARGEST_PROBLEM];

    // Returns their number.
    __device__ int list(const double (&move)[OWN], int q) {
        const int GROUP = 16;  // threads
        __shared__ int of_thread[THREADS], of_group[THREADS / GROUP];
        const int own_group = threadIdx.x / GROUP, own_place = threadIdx.x % GROUP;
        int own_count = 0;
        for (int u = 0; u < OWN; u++) own_count += move[u] != 0;
        of_thread[threadIdx.x] = own_count;
        __syncthreads();
        int slot = 0;  // of this thread's first entry
        for (int t = 0; t < own_place; t++) slot += of_thread[own_group * GROUP + t];
        if (own_place == GROUP - 1) of_group[own_group] = slot + own_count;
        __syncthreads();
        int count = 0;
        for (int group = 0; group < THREADS / GROUP; group++) {
            if (group < own_group) slot += of_group[group];
            count += of_group[group];
        }
        EACH_OWN(u, i) {
            if (move[u] == 0) continue;
            offsets[slot] = i * q;
            factors[slot++] = move[u];
        }
        __syncthreads();
        return count;
    }

    // Adds move K to the thread's entries of `change`.
    __device__ void times(const T* K, int q, int count, T (&change)[OWN]) const {
#pragma unroll 8
        for (int r = 0; r < count; r++) {
            const T* own = K + threadIdx.x + offsets[r];
            const T factor = factors[r];
            EACH_OWN(u, j) change[u] = fma(factor, own[u * THREADS], change[u]);
        }
    }
};

extern "C" __global__ void projected_steps(
    const T* K, const double* low, const double* high, const double* goal,
    double* points, double* gradients, double* progress, double* targets, double* moves,
    const double* changes, Int batch, Int size, Int n_sides, Int max_own_rows,
    Int max_steps, Int first_check, Int check_interval,
    double first_length, double max_length, double short_fraction
) {
    __shared__ double target[LARGEST_PROBLEM];
    __shared__ MovedRows moved_rows;
    const int q = size, m = q / n_sides;
    EACH_BLOCK(b, batch) {
        bool resumes = changes != nullptr;
        Progress now = resumes ? ((Progress*)progress)[b] : Progress{0, 0, first_length};
        if (resumes && !now.is_paused) continue;
        now.is_paused = false;

        const Box box = {low + b * q, high + b * q, q};
        const auto side = [&](int s) { return Box{box.low + s * m, box.high + s * m, m}; };
        double* x = points + b * q;
        double* g = gradients + b * q;
        double move[OWN] = {};
        for (; now.step < max_steps; now.step++, resumes = false) {
            const double length = now.length;
            T change[OWN] = {};
            if (resumes) {
                EACH_OWN(u, i) {
                    target[i] = targets[b * q + i];
                    move[u] = moves[b * q + i];
                    change[u] = changes[b * q + i];
                }
            } else {
                if (now.step >= first_check && (int)now.step % (int)check_interval == 0) {
                    __syncthreads();  // a side's entries are read by other threads than their owners
                    bool is_solved = true;
                    for (int s = 0; s < n_sides; s++) {
                        const Range range = side(s).extremes(x + s * m, g + s * m);
                        is_solved &= range.largest - range.least <= goal[b * n_sides + s];
                    }
                    if (is_solved) break;
                }

                // Step against the gradient, and project.
                EACH_OWN(u, i) target[i] = x[i] - length * g[i];
                __syncthreads();
                double t[2] = {};
#pragma unroll
                for (int s = 0; s < 2; s++) {
                    const double guess = now.shift_rates[s] * length;
                    if (s < n_sides) t[s] = side(s).find_shift(target + s * m, guess);
                    now.shift_rates[s] = t[s] / length;
                }
                EACH_OWN(u, i) {
                    target[i] = box.clip(target[i] - (i < m ? t[0] : t[1]), i);
                    move[u] = target[i] - x[i];
                }
                const int count = moved_rows.list(move, q);
                now.is_paused = count > max_own_rows;
                if (now.is_paused) break;
                moved_rows.times(K + b * q * q, q, count, change);
            }

            // Where the objective would rise, stop at its minimum along the move.
            // Each side is summed alone, since shared memory has no room for the sums of both.
            double squared_move = 0, curvature = 0, descent = 0, means[2] = {};
#pragma unroll
            for (int s = 0; s < 2; s++) {
                if (s == n_sides) break;
                Sums<5> sums = {};
                EACH_OWN(u, i) {
                    if (move[u] == 0 || (i >= m) != s) continue;
                    sums.of[0] += move[u] * move[u];
                    sums.of[1] += move[u] * change[u];
                    sums.of[2] -= move[u] * g[i];
                    sums.of[3] += change[u];
                    sums.of[4] += 1;
                }
                sums = sum_across_block(sums);
                squared_move += sums.of[0];
                curvature += sums.of[1];
                descent += sums.of[2];
                means[s] = sums.of[3] / sums.of[4];
            }
            const double slope = fmax(descent, squared_move / length);
            const double overshoot = curvature > 2 * slope ? 1 - slope / curvature : 0;
            Sums<1> squared_change = {};
            EACH_OWN(u, i) {
                x[i] = target[i] - overshoot * move[u];
                g[i] += (1 - overshoot) * change[u];
                const double centred = change[u] - (i < m ? means[0] : means[1]);
                if (move[u] != 0) squared_change.of[0] += centred * centred;
            }

            // Choose the next length.
            const double long_one = squared_move / curvature;
            const double short_one = curvature / sum_across_block(squared_change).of[0];
            const double chosen = short_one < short_fraction * long_one ? short_one : long_one;
            now.length = fmin(curvature > 0 ? chosen : 2 * length, max_length);
        }
        __syncthreads();  // before `progress` changes, and the next problem reuses the shared arrays
        if (progress == nullptr) continue;
        if (threadIdx.x == 0) ((Progress*)progress)[b] = now;
        EACH_OWN(u, i) {
            targets[b * q + i] = now.is_paused ? target[i] : 0;
            moves[b * q + i] = now.is_paused ? move[u] : 0;
        }
    }
}
