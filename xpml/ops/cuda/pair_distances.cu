// One thread for each pair.
#include "distance.cuh"

extern "C" __global__ void pair_distances(
    const void* A, Int A_bytes, const void* B, Int B_bytes, const Int* rows, const Int* columns,
    double* out, Int pairs, Int d, double p
) {
    const Points left = {{A, A_bytes}}, right = {{B, B_bytes}};
    EACH_IN_GRID(pair, pairs) out[pair] = pair_cost(left, rows[pair], right, columns[pair], d, p);
}
