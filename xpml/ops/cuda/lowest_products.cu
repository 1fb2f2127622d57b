// One thread for each query and each part of the points. It keeps that part's k lowest scores in
// order, and the launcher merges the parts.
#include "narrow.cuh"

extern "C" __global__ void lowest_products(
    const T* Q, const Int* query_groups, const double* query_terms,
    const T* X, const Int* groups, const double* terms,
    T* values, Int* columns, Int count, Int n, Int width, Int k, Int n_parts
) {
    EACH_BLOCK(task, parts(count, THREADS) * n_parts) {
        const Int query = task / n_parts * THREADS + threadIdx.x;
        const Int part = task % n_parts;
        const Int own = query < count ? query : count - 1;
        const T* augmented = Q + own * width;
        Row left;
        left.fill(width, [&](int j) {  // `left_factor`: from [z, n, 1] to [-2z, 1, n]
            return j < width - 2 ? -2 * augmented[j] : augmented[2 * width - 3 - j];
        });
        Entry<T> kept[MAX_LISTED];
        for (int rank = 0; rank < k; rank++) kept[rank] = {(T)INFINITE, 0};
        T worst = (T)INFINITE;
        const T own_term = query_terms ? query_terms[own] : 0;
        const T enlarged = 1 + 1e-6;  // as TERM_MARGIN in lower_bounds.py
        left.each_product(X, width, Part(n, part, n_parts), [&](Int point, T score) {
            if (query_terms) score /= (own_term + (T)terms[point]) * enlarged;
            if (!(score < worst) || (query_groups && groups[point] == query_groups[own])) return;
            int place = k - 1;
            for (; place > 0 && score < kept[place - 1].value; place--) kept[place] = kept[place - 1];
            kept[place] = {score, point};
            worst = kept[k - 1].value;
        });
        for (int rank = 0; query < count && rank < k; rank++) {
            values[(query * n_parts + part) * k + rank] = kept[rank].value;
            columns[(query * n_parts + part) * k + rank] = kept[rank].position;
        }
    }
}
