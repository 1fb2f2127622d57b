#include "loss.cuh"

// One block for each part of each machine. `out` is (3, machines, n_parts).
extern "C" __global__ void slope_sums(
    const double* low, const double* high, const double* cost, const double* stiffness, Int squared,
    const double* scores, double* out, Int n, Int machines, Int n_parts
) {
    const Loss loss = {low, high, cost, stiffness, squared};
    EACH_BLOCK(t, machines * n_parts) {
        const Task task(t, n, n_parts);
        Derivatives sums = {};
        EACH_ENTRY(i, task) add_row(sums, loss.at(task.machine, i, scores[i]), cost[i], 1.0);
        store_sums(sums, out, t, machines * n_parts);
    }
}
