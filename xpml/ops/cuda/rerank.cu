// A block takes `together` queries, with a thread for each candidate. That finds its cost, and then
// its rank, by counting the candidates that come before it.
#include "distance.cuh"

extern "C" __global__ void rerank(
    const void* Q, Int Q_bytes, const Int* query_groups, const double* query_terms,
    const void* X, Int X_bytes, const Int* groups, const double* terms,
    const Int* candidates, double* costs, double* values, Int* columns,
    Int count, Int width, Int together, Int k, Int d, double p
) {
    const Points queries = {{Q, Q_bytes}, query_groups, query_terms};
    const Points points = {{X, X_bytes}, groups, terms};
    EACH_BLOCK(task, parts(count, together)) {
        const Int first = task * together * width;
        const Int left = count * width - first;
        const Int size = left < together * width ? left : together * width;
        EACH_IN_BLOCK(i, size) {
            const Int at = first + i;
            const Int point = candidates[at];
            const double cost =
                point < 0 ? INFINITE : pair_cost(queries, at / width, points, point, d, p);
            costs[at] = fmin(cost, INFINITE);  // a NaN would have no rank
        }
        __syncthreads();
        EACH_IN_BLOCK(i, size) {
            const Int at = first + i;
            const Int query = at / width;
            const Entry<double> mine = {costs[at], candidates[at]};
            Int rank = 0;
            for (Int other = query * width; other < (query + 1) * width; other++) {
                const Entry<double> theirs = {costs[other], candidates[other]};
                rank += other < at ? !(mine < theirs) : theirs < mine;
            }
            if (rank < k) values[query * k + rank] = mine.value;
            if (rank < k) columns[query * k + rank] = mine.position;
        }
    }
}
