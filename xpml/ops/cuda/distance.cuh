// Distances for p = 1, 2 or infinity. Terms are added in the order of NumPy's pairwise sum, so a
// distance has the same bits as on the host, however many pairs are asked with it.
const int TOTALS = 8, RUN = 128, MAX_SPLITS = 32;

template <typename Term>
__device__ double sum_run(Term term, Int j, Int stop) {
    double s[TOTALS] = {};
    for (; j + TOTALS <= stop; j += TOTALS) {
        for (int total = 0; total < TOTALS; total++) s[total] += term(j + total);
    }
    double sum = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
    for (; j < stop; j++) sum += term(j);
    return sum;
}

template <typename Term>
__device__ double pairwise_sum(Term term, Int count) {
    // For each split above this run: the sum of its left half, and the terms left in its right.
    double left[MAX_SPLITS];
    Int right[MAX_SPLITS], start = 0;
    for (int depth = 0;;) {
        while (count > RUN) {
            const Int half = count / 2 - count / 2 % TOTALS;
            right[depth++] = count - half;
            count = half;
        }
        double sum = sum_run(term, start, start + count);
        while (depth > 0 && right[depth - 1] == 0) sum = left[--depth] + sum;
        if (depth == 0) return sum;
        start += count;
        left[depth - 1] = sum;
        count = right[depth - 1];
        right[depth - 1] = 0;
    }
}

// The p-norm of difference(0), ..., difference(d - 1).
template <typename Difference>
__device__ double minkowski_norm(Difference difference, Int d, double p) {
    if (p > 2) {
        double largest = 0;
        for (Int j = 0; j < d; j++) largest = fmax(largest, fabs(difference(j)));
        return largest;
    }
    const double sum = pairwise_sum([&](Int j) {
        const double size = fabs(difference(j));
        return p == 2 ? size * size : size;
    }, d);
    return p == 2 ? sqrt(sum) : sum;
}

// As in points.py. Groups and Ward's terms may be null.
struct Points {
    Floats X;
    const Int* groups;
    const double* terms;
};

// As `pair_costs` in points.py.
__device__ double pair_cost(Points queries, Int query, Points points, Int point, Int d, double p) {
    if (queries.groups && queries.groups[query] == points.groups[point]) return INFINITE;
    const auto difference = [&](Int j) { return queries.X[query * d + j] - points.X[point * d + j]; };
    const double distance = minkowski_norm(difference, d, p);
    return queries.terms ? distance / sqrt(queries.terms[query] + points.terms[point]) : distance;
}
