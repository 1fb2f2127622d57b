// One thread for each query, which walks the tree of boxes.py alone, nearest child first. The nodes
// are numbered level by level, so node i's children are FAN i + 1, ..., FAN i + FAN.
#include "distance.cuh"

const int STACK = 64;  // each of up to 20 levels leaves three nodes waiting

extern "C" __global__ void nearest_in_boxes(
    const void* Q, Int Q_bytes, const Int* query_groups, const double* query_terms,
    const void* X, Int X_bytes, const Int* groups, const double* terms,
    const double* low, const double* high, const Int* node_groups, const double* node_terms,
    const Int* members, const double* reach, double* all_costs, Int* all_ids,
    Int count, Int k, Int d, Int first_leaf, Int leaf_size, double p, double shrink
) {
    const Points queries = {{Q, Q_bytes}, query_groups, query_terms};
    const Points points = {{X, X_bytes}, groups, terms};
    EACH_IN_GRID(query, count) {
        double* costs = all_costs + query * k;  // ascending
        Int* ids = all_ids + query * k;
        for (Int rank = 0; rank < k; rank++) {
            costs[rank] = INFINITE;
            ids[rank] = -1;
        }
        double limit = reach ? reach[query] : INFINITE;

        const auto least_cost = [&](Int node) {
            const double distance = shrink * minkowski_norm([&](Int j) {
                const double x = queries.X[query * d + j];
                return fmax(fmax(low[node * d + j] - x, x - high[node * d + j]), 0.0);
            }, d, p);
            return query_terms ? distance / sqrt(query_terms[query] + node_terms[node]) : distance;
        };
        const auto store = [&](Int rank, Entry<double> entry) {
            if (rank >= k) return;
            costs[rank] = entry.value;
            ids[rank] = entry.position;
        };
        const auto offer = [&](Entry<double> found) {
            Int place = k;
            for (; place > 0 && found < Entry<double>{costs[place - 1], ids[place - 1]}; place--) {
                store(place, {costs[place - 1], ids[place - 1]});
            }
            store(place, found);
            limit = fmin(limit, costs[k - 1]);
        };

        Entry<double> stack[STACK];
        stack[0] = {0, 0};
        for (int depth = 1; depth > 0;) {
            const auto [bound, node] = stack[--depth];
            if (bound > limit) continue;
            if (node >= first_leaf) {
                for (Int i = 0; i < leaf_size; i++) {
                    const Int point = members[(node - first_leaf) * leaf_size + i];
                    if (point < 0) continue;
                    const double cost = pair_cost(queries, query, points, point, d, p);
                    if (cost <= limit) offer({cost, point});
                }
                continue;
            }
            const int bottom = depth;  // the children lie above this, with the nearest on top
            for (Int child = FAN * node + 1; child <= FAN * node + FAN; child++) {
                if (query_groups && node_groups[child] == query_groups[query]) continue;
                const Entry<double> waiting = {least_cost(child), child};
                int place = depth++;
                for (; place > bottom && stack[place - 1] < waiting; place--) {
                    stack[place] = stack[place - 1];
                }
                stack[place] = waiting;
            }
        }
    }
}
