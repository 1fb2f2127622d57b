// As `CSR` in backend/csr.py.
struct Sparse {
    Floats data;
    const int* indices;
    const Int* indptr;
};

const Int LONG_SEGMENT = 2 * THREADS;

// Merges term(entry, output) over each segment's entries, and calls finish(place, total) once for
// each place in (segments, outputs). An empty segment gives 0. A thread takes a short segment, and a
// whole block a long one, such as a frequent word's.
template <typename Term, typename Merge, typename Finish>
__device__ void finish_segments(
    const Int* starts, Int segments, Int outputs, Term term, Merge merge, Finish finish
) {
    EACH_IN_GRID(task, segments * outputs) {
        const Int begin = starts[task / outputs];
        const Int end = starts[task / outputs + 1];
        if (end - begin >= LONG_SEGMENT) continue;
        double total = begin < end ? term(begin, task % outputs) : 0;
        for (Int at = begin + 1; at < end; at++) total = merge(total, term(at, task % outputs));
        finish(task, total);
    }
    EACH_BLOCK(segment, segments) {
        const Int begin = starts[segment];
        const Int end = starts[segment + 1];
        for (Int output = 0; output < outputs && end - begin >= LONG_SEGMENT; output++) {
            double total = term(begin + threadIdx.x, output);
            for (Int at = begin + threadIdx.x + THREADS; at < end; at += THREADS) {
                total = merge(total, term(at, output));
            }
            total = across_block(total, merge);
            if (threadIdx.x == 0) finish(segment * outputs + output, total);
        }
    }
}

// The same, into out (segments, outputs).
template <typename Term, typename Merge>
__device__ void reduce_segments(
    const Int* starts, Int segments, Int outputs, double* out, Term term, Merge merge
) {
    const auto store = [&](Int place, double total) { out[place] = total; };
    finish_segments(starts, segments, outputs, term, merge, store);
}
