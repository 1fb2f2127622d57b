// A product of Z - shift with a vector, in the double-double arithmetic of ops/compensated.py.
struct Pair {
    double high, low;
};

__device__ Pair two_sum(double a, double b) {
    const double total = a + b;
    const double from_b = total - a;
    return {total, (a - (total - from_b)) + (b - from_b)};
}

__device__ Pair times(Pair a, Pair b) {
    const double product = a.high * b.high;
    return {product, fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high)};
}

// Each output is a sum of terms: along a row of Z, or else down a column. The vector is
// (high + low) weights. A null `high` or `weights` stands for 1, and a null `low` or `shift` for 0.
// A thread sums one part of the terms of one output. `out` is (2, n_parts, outputs), high then low.
extern "C" __global__ void exact_moments(
    const void* data, Int bytes, const double* shift, const double* high, const double* low,
    const double* weights, double* out, Int terms, Int outputs, Int n_parts, Int along_rows
) {
    const Floats Z = {data, bytes};
    EACH_IN_GRID(task, n_parts * outputs) {
        const Int output = task % outputs;
        const Part mine(terms, task / outputs, n_parts);
        Pair sum = {0, 0};
        for (Int i = mine.begin; i < mine.end; i++) {
            const double entry = Z[along_rows ? output * terms + i : i * outputs + output];
            const Pair shifted = two_sum(entry, shift ? -shift[along_rows ? i : output] : 0.0);
            Pair factor = {high ? high[i] : 1.0, low ? low[i] : 0.0};
            if (weights) factor = times(factor, {weights[i], 0});
            const Pair term = times(shifted, factor);
            const Pair added = two_sum(sum.high, term.high);
            sum = {added.high, sum.low + (added.low + term.low)};
        }
        sum = two_sum(sum.high, sum.low);
        out[task] = sum.high;
        out[n_parts * outputs + task] = sum.low;
    }
}
