// One block takes one problem through all its steps, which are those of `_steps` in projection.py.
// Thread t owns the entries t, t + THREADS, ... The points, gradients and lengths change in place.
#include "projection.cuh"

const int OWN = LARGEST_PROBLEM / THREADS;  // entries of a thread

// change = move K for the thread's entries, from only the rows of K that count.
__device__ void times_matrix(const T* K, Int q, const double (&move)[OWN], T (&change)[OWN]) {
    __shared__ int counts[THREADS], rows[LARGEST_PROBLEM];
    __shared__ T sizes[LARGEST_PROBLEM];
    int mine = 0, place = 0, count = 0;
    for (int u = 0; u < OWN; u++) mine += move[u] != 0, change[u] = 0;
    counts[threadIdx.x] = mine;
    __syncthreads();
    for (int t = 0; t < THREADS; t++) place += t < threadIdx.x ? counts[t] : 0, count += counts[t];
    for (int u = 0; u < OWN; u++) {
        if (move[u] != 0) rows[place] = threadIdx.x + u * THREADS, sizes[place++] = move[u];
    }
    __syncthreads();
#pragma unroll 8
    for (int r = 0; r < count; r++) {
        for (int u = 0; u < OWN; u++) {
            const int j = threadIdx.x + u * THREADS;
            if (j < q) change[u] = fma(sizes[r], K[rows[r] * q + j], change[u]);
        }
    }
}

#define EACH_OWN(u, i) for (int u = 0, i = threadIdx.x; u < OWN; u++, i += THREADS) if (i < q)

extern "C" __global__ void projected_steps(
    const T* K, const double* low, const double* high, const double* goal,
    double* points, double* gradients, double* lengths, Int batch, Int q,
    Int most, Int first_look, Int look, double longest, double short_share
) {
    __shared__ double target[LARGEST_PROBLEM];
    EACH_BLOCK(b, batch) {
        const Box box = {low + b * q, high + b * q, q};
        double *x = points + b * q, *g = gradients + b * q;
        double length = lengths[b];
        double level = 0;  // the last projection's shift over its length, which foretells the next
        for (Int step = 0; step < most; step++) {
            if (step >= first_look && step % look == 0) {
                const Range range = box.extremes(x, g);
                if (range.largest - range.least <= goal[b]) break;
            }
            EACH_OWN(u, i) target[i] = x[i] - length * g[i];
            const double t = box.find_shift(target, level * length);
            level = t / length;
            double move[OWN] = {};
            EACH_OWN(u, i) target[i] = box.clip(target[i] - t, i), move[u] = target[i] - x[i];
            T change[OWN];
            times_matrix(K + b * q * q, q, move, change);

            Sums<5> sums = {};
            EACH_OWN(u, i) {
                sums.of[0] += move[u] * move[u], sums.of[1] += move[u] * change[u];
                sums.of[2] -= move[u] * g[i];
                if (move[u] != 0) sums.of[3] += change[u], sums.of[4] += 1;
            }
            sums = sum_across_block(sums);
            const auto [squared, curvature, descent, total_change, moved] = sums.of;
            const double slope = fmax(descent, squared / length), mean = total_change / moved;
            const double overshoot = curvature > 2 * slope ? 1 - slope / curvature : 0;
            Sums<1> spread = {};
            EACH_OWN(u, i) {
                x[i] = target[i] - overshoot * move[u], g[i] += (1 - overshoot) * change[u];
                if (move[u] != 0) spread.of[0] += (change[u] - mean) * (change[u] - mean);
            }
            const double long_one = squared / curvature;
            const double short_one = curvature / sum_across_block(spread).of[0];
            const double chosen = short_one < short_share * long_one ? short_one : long_one;
            length = fmin(curvature > 0 ? chosen : 2 * length, longest);
        }
        __syncthreads();  // all have read the first length
        if (threadIdx.x == 0) lengths[b] = length;
    }
}
