// What the kernels of the SVM's dual share. A block works on one problem. All its threads get the
// same sums, so they take the same steps and meet at every barrier.
const int MAX_STEPS = 2200;  // bisection alone would pin down any double within this many

struct Range {
    double least, largest;
};

__device__ Range widest_across_block(Range mine) {
    return across_block(mine, [](Range a, Range b) {
        return Range{fmin(a.least, b.least), fmax(a.largest, b.largest)};
    });
}

// The points of one problem with low <= x <= high.
struct Box {
    const double *low, *high;
    Int size;

    __device__ double clip(double x, Int i) const { return fmin(fmax(x, low[i]), high[i]); }

    // The least gradient where x may rise, and the largest where it may fall.
    __device__ Range extremes(const double* x, const double* gradient) const {
        Range range = {INFINITE, -INFINITE};
        EACH_IN_BLOCK(i, size) {
            if (x[i] < high[i]) range.least = fmin(range.least, gradient[i]);
            if (x[i] > low[i]) range.largest = fmax(range.largest, gradient[i]);
        }
        return widest_across_block(range);
    }

    // The t at which clip(v - t) sums to zero: Newton steps from a guess, in a shrinking bracket.
    __device__ double find_shift(const double* v, double t) const {
        Range bracket = {INFINITE, -INFINITE};
        EACH_IN_BLOCK(i, size) {
            bracket = {fmin(bracket.least, v[i] - high[i]), fmax(bracket.largest, v[i] - low[i])};
        }
        auto [left, right] = widest_across_block(bracket);
        t = fmin(fmax(t, left), right);
        for (int step = 0; step < MAX_STEPS; step++) {
            Sums<3> sums = {};
            EACH_IN_BLOCK(i, size) {
                const double clipped = clip(v[i] - t, i);
                sums.of[0] += clipped;
                sums.of[1] += fabs(clipped);
                sums.of[2] += clipped == v[i] - t;
            }
            sums = sum_across_block(sums);
            const auto [excess, l1_norm, n_free] = sums.of;
            if (!(fabs(excess) > 1e-15 * l1_norm)) break;
            if (excess > 0) left = t;
            else right = t;
            double next = t + excess / n_free;
            if (next == t) break;
            if (!(left < next && next < right)) {
                next = (left + right) / 2;
                if (next == left || next == right) return excess > 0 ? right : left;
            }
            t = next;
        }
        return t;
    }
};
