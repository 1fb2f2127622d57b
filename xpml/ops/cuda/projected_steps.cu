// One block takes one problem through all its steps, as svm/dual/projected_gradient.py defines them.
// Thread t owns the entries t, t + THREADS, ... The points and the gradients change in place.
// A problem has one or two sides of m entries each, which are projected separately.
#include "projection.cuh"

const int OWN = LARGEST_PROBLEM / THREADS;  // entries of a thread

// change = move K for the thread's entries, from only the rows of K whose entry has moved.
__device__ void times_matrix(const T* K, Int q, const double (&move)[OWN], T (&change)[OWN]) {
    __shared__ int counts[THREADS], rows[LARGEST_PROBLEM];
    __shared__ T factors[LARGEST_PROBLEM];
    int own_count = 0;
    for (int u = 0; u < OWN; u++) {
        own_count += move[u] != 0;
        change[u] = 0;
    }
    counts[threadIdx.x] = own_count;
    __syncthreads();
    int slot = 0;  // of this thread's first entry in the list
    int count = 0;
    for (int t = 0; t < THREADS; t++) {
        slot += t < threadIdx.x ? counts[t] : 0;
        count += counts[t];
    }
    for (int u = 0; u < OWN; u++) {
        if (move[u] != 0) {
            rows[slot] = threadIdx.x + u * THREADS;
            factors[slot++] = move[u];
        }
    }
    __syncthreads();
#pragma unroll 8
    for (int r = 0; r < count; r++) {
        for (int u = 0; u < OWN; u++) {
            const int j = threadIdx.x + u * THREADS;
            if (j < q) change[u] = fma(factors[r], K[rows[r] * q + j], change[u]);
        }
    }
}

#define EACH_OWN(u, i) for (int u = 0, i = threadIdx.x; u < OWN; u++, i += THREADS) if (i < q)

extern "C" __global__ void projected_steps(
    const T* K, const double* low, const double* high, const double* goal,
    double* points, double* gradients, Int batch, Int q, Int n_sides,
    Int max_steps, Int first_check, Int check_interval,
    double first_length, double max_length, double short_fraction
) {
    __shared__ double target[LARGEST_PROBLEM];
    const Int m = q / n_sides;
    EACH_BLOCK(b, batch) {
        const Box box = {low + b * q, high + b * q, q};
        const auto side = [&](Int s) { return Box{box.low + s * m, box.high + s * m, m}; };
        double* x = points + b * q;
        double* g = gradients + b * q;
        double length = first_length;
        double shift_rates[2] = {};  // the last projection's shift over its length predicts the next
        for (Int step = 0; step < max_steps; step++) {
            if (step >= first_check && step % check_interval == 0) {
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
                if (s < n_sides) t[s] = side(s).find_shift(target + s * m, shift_rates[s] * length);
                shift_rates[s] = t[s] / length;
            }
            double move[OWN] = {};
            EACH_OWN(u, i) {
                target[i] = box.clip(target[i] - (i < m ? t[0] : t[1]), i);
                move[u] = target[i] - x[i];
            }
            T change[OWN];
            times_matrix(K + b * q * q, q, move, change);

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
            length = fmin(curvature > 0 ? chosen : 2 * length, max_length);
        }
        __syncthreads();  // before the next problem reuses the shared arrays
    }
}
