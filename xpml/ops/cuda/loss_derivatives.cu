#include "loss.cuh"

// One block for each part of each machine. `out` is (2, machines, n_parts). `change` may be null.
extern "C" __global__ void loss_derivatives(
    const double* low, const double* high, const double* cost, const double* stiffness, Int squared,
    const double* scores, const double* change, const double* drift, const double* lengths,
    double* out, Int n, Int machines, Int n_parts
) {
    const Loss loss = {low, high, cost, stiffness, squared};
    EACH_BLOCK(t, machines * n_parts) {
        const Task task(t, n, n_parts);
        Derivatives sums = {};
        EACH_ENTRY(i, task) {
            const double rate = (change ? change[i] : 0.0) + drift[task.machine];
            const double score = scores[i] + lengths[task.machine] * rate;
            add_row(sums, loss.at(task.machine, i, score), cost[i], rate);
        }
        store_sums(Sums<2>{{sums.of[0], sums.of[2]}}, out, t, machines * n_parts);
    }
}
