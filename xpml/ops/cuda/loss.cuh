// The loss of a linear SVM, as ops/newton/loss.py defines it. Tables are (machines, n).

// One row's loss for a cost of 1.
struct AtScore {
    double nearest, violation, slope, curvature;
};

struct Loss {
    const double *low, *high, *cost, *stiffness;
    Int squared;

    // At entry i of the tables, which belongs to this machine.
    __device__ AtScore at(Int machine, Int i, double score) const {
        const double nearest = fmin(fmax(score, low[i]), high[i]);
        const double violation = score - nearest;
        const double slope = stiffness[machine] * violation;
        const bool is_linear = !squared && fabs(slope) >= 1;
        if (is_linear) return {nearest, violation, slope > 0 ? 1.0 : -1.0, 0.0};
        return {nearest, violation, slope, violation != 0 ? stiffness[machine] : 0.0};
    }
};

// A block's task is one of a machine's n_parts ranges of rows. These are its entries in the tables.
struct Task {
    Int machine, begin, end;

    __device__ Task(Int task, Int n, Int n_parts) : machine(task / n_parts) {
        const Part part(n, task % n_parts, n_parts);
        begin = machine * n + part.begin;
        end = machine * n + part.end;
    }
};
#define EACH_ENTRY(i, task) for (Int i = (task).begin + threadIdx.x; i < (task).end; i += THREADS)

// The first derivative, the sum of its terms' sizes, and the second derivative.
typedef Sums<3> Derivatives;

// Adds a row whose score moves at this rate.
__device__ void add_row(Derivatives& sums, AtScore row, double cost, double rate) {
    const double weight = cost * rate;
    sums.of[0] += weight * row.slope;
    sums.of[1] += fabs(weight * row.slope);
    sums.of[2] += weight * (row.curvature * rate);
}

// Adds up the block's sums, and stores them in `out`, which is (N, n_tasks).
template <int N>
__device__ void store_sums(Sums<N> sums, double* out, Int t, Int n_tasks) {
    sums = sum_across_block(sums);
    if (threadIdx.x == 0) {
        for (int s = 0; s < N; s++) out[s * n_tasks + t] = sums.of[s];
    }
}
