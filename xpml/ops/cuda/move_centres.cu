// One block for each centre. A thread has the same columns in every loop, so it reads only what it
// has written. `absorbed` may be null.

// Gives the vector length 1, and says whether it has a direction.
__device__ bool normalise(double* vector, Int d) {
    double largest = 0;
    EACH_IN_BLOCK(j, d) largest = fmax(largest, fabs(vector[j]));
    largest = across_block(largest, [](double a, double b) { return fmax(a, b); });
    Sums<1> squares = {};
    EACH_IN_BLOCK(j, d) {
        vector[j] /= largest;  // so that the squares cannot underflow
        squares.of[0] += vector[j] * vector[j];
    }
    const double length = sqrt(sum_across_block(squares).of[0]);
    EACH_IN_BLOCK(j, d) vector[j] /= length;
    return largest > 0;
}

extern "C" __global__ void move_centres(
    const double* table, const double* centres, const double* absorbed, const double* shift,
    double* means, double* statistics, Int k, Int d, double scale, Int spherical
) {
    EACH_BLOCK(label, k) {
        const double* sums = table + label * (d + 2);
        const double* centre = centres + label * d;
        double* mean = means + label * d;
        const double own_weight = absorbed ? absorbed[label] : 0;
        const double weight = sums[d] + own_weight;
        EACH_IN_BLOCK(j, d) {
            const double total = absorbed ? sums[j] + (centre[j] - shift[j]) * own_weight : sums[j];
            mean[j] = spherical && j == d - 1 ? 0 : total / weight + shift[j];
        }
        const bool has_direction = !spherical || normalise(mean, d);
        if (!(weight > 0 && has_direction)) {
            EACH_IN_BLOCK(j, d) mean[j] = centre[j];
        }
        Sums<1> squares = {};
        EACH_IN_BLOCK(j, d) {
            const double move = (mean[j] - centre[j]) * scale;
            squares.of[0] += move * move;
        }
        const double length = sqrt(sum_across_block(squares).of[0]);
        if (threadIdx.x == 0) {
            statistics[label] = sums[d + 1];
            statistics[k + label] = length;
        }
    }
}
