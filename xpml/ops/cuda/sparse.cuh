// As `CSR` in backend/csr.py.
struct Sparse {
    Floats data;
    const int* indices;
    const Int* indptr;
};

const Int LONG_RUN = 2 * THREADS;

// Merges term(entry, output) over each run's entries, into out (runs, outputs); 0 if it is empty.
// A thread takes a short run, and a whole block a long one, such as a frequent word's.
template <typename Term, typename Merge>
__device__ void merge_runs(
    const Int* starts, Int runs, Int outputs, double* out, Term term, Merge merge
) {
    EACH_IN_GRID(task, runs * outputs) {
        const Int begin = starts[task / outputs], end = starts[task / outputs + 1];
        if (end - begin >= LONG_RUN) continue;
        double total = begin < end ? term(begin, task % outputs) : 0;
        for (Int at = begin + 1; at < end; at++) total = merge(total, term(at, task % outputs));
        out[task] = total;
    }
    EACH_BLOCK(run, runs) {
        const Int begin = starts[run], end = starts[run + 1];
        for (Int output = 0; output < outputs && end - begin >= LONG_RUN; output++) {
            double total = term(begin + threadIdx.x, output);
            for (Int at = begin + threadIdx.x + THREADS; at < end; at += THREADS) {
                total = merge(total, term(at, output));
            }
            total = across_block(total, merge);
            if (threadIdx.x == 0) out[run * outputs + output] = total;
        }
    }
}
