#include "loss.cuh"

// One block for each part of each machine. `out` is (5, machines, n_parts). `offsets` may be null.
extern "C" __global__ void loss_terms(
    const double* low, const double* high, const double* cost, const double* stiffness, Int squared,
    const double* products, const double* intercepts, const double* offsets, double far,
    double* shifted, double* slopes, double* curvatures, double* out,
    Int n, Int machines, Int n_parts
) {
    const Loss loss = {low, high, cost, stiffness, squared};
    EACH_BLOCK(t, machines * n_parts) {
        const Task task(t, n, n_parts);
        const double intercept = intercepts[task.machine];
        Sums<5> sums = {};
        EACH_ENTRY(i, task) {
            const double score = products[i] + intercept;
            const double moved = offsets ? score + offsets[i] : score;
            const AtScore plain = loss.at(task.machine, i, score);
            const AtScore smooth = loss.at(task.machine, i, moved);
            const double slope = cost[i] * smooth.slope;
            shifted[i] = moved;
            slopes[i] = slope;
            curvatures[i] = cost[i] * smooth.curvature;

            const double size = fabs(plain.violation);
            const double capped = fmin(size, far);
            const double excess = plain.violation - smooth.slope / 2;
            const double above_tangent =
                squared ? excess * excess + smooth.slope * (smooth.nearest - plain.nearest)
                        : size - smooth.slope * (score - smooth.nearest);
            sums.of[0] += cost[i] * (squared ? size * size : size);
            sums.of[1] += cost[i] * (squared ? capped * capped : capped);
            if (offsets) sums.of[2] += cost[i] * above_tangent;
            sums.of[3] += slope * (intercept - smooth.nearest);
            if (squared) sums.of[4] += slope * smooth.slope / 4;
        }
        store_sums(sums, out, t, machines * n_parts);
    }
}
