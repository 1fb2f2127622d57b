// One block for each part of each row. Thread t owns the positions t, t + THREADS, ... of the old
// values followed by the part's scores, and knows the least that it has not given up yet. So the
// scores are read once, and after that only those of each thread that gives up an entry.
// The old values may be null. A score's column is in `ids`, or if that is null, counts from `start`.
extern "C" __global__ void keep_smallest(
    const T* old_values, const Int* old_columns, const T* scores, const Int* ids,
    T* values, Int* columns, Int rows, Int width, Int n_parts, Int k, Int start
) {
    const Int old = old_values ? k : 0;
    EACH_BLOCK(task, rows * n_parts) {
        const Int row = task / n_parts;
        const Part part(width, task % n_parts, n_parts);
        const Int count = old + part.end - part.begin;
        const Int first = row * width + part.begin - old;
        const Entry<T> none = {(T)INFINITE, count};
        const auto entry = [&](Int p) {
            return Entry<T>{p < old ? old_values[row * k + p] : scores[first + p], p};
        };
        Entry<T> mine = none;
        EACH_IN_BLOCK(p, count) if (entry(p) < mine) mine = entry(p);
        for (Int rank = 0; rank < k; rank++) {
            const Entry<T> best = least_across_block(mine);
            const Int p = best.position;
            const Int owner = p % THREADS;
            Entry<T> next = none;
            for (Int i = owner + (Int)threadIdx.x * THREADS; i < count; i += THREADS * THREADS) {
                if (best < entry(i) && entry(i) < next) next = entry(i);
            }
            next = least_across_block(next);
            if (threadIdx.x != owner) continue;
            const Int counted = start + part.begin + p - old;
            values[task * k + rank] = best.value;
            columns[task * k + rank] =
                p < old ? old_columns[row * k + p] : ids && p < count ? ids[first + p] : counted;
            mine = next;
        }
    }
}
