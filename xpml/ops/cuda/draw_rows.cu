// One block for each mark. Each thread sums the odds of one part of the rows, and the thread in
// whose part the mark falls goes through it again. `factors` may be null.
extern "C" __global__ void draw_rows(
    const double* weights, const double* factors, const double* marks, Int* rows, Int n, Int count
) {
    __shared__ double running[THREADS + 1];  // before each part, and after the last
    const auto odds = [&](Int row) { return factors ? weights[row] * factors[row] : weights[row]; };
    const Part mine(n, threadIdx.x, THREADS);
    double sum = 0;
    for (Int row = mine.begin; row < mine.end; row++) sum += odds(row);
    running[threadIdx.x + 1] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        running[0] = 0;
        for (int part = 0; part < THREADS; part++) running[part + 1] += running[part];
    }
    __syncthreads();
    const double before = running[threadIdx.x];
    EACH_BLOCK(mark, count) {
        const double target = marks[mark] * running[THREADS];
        // The last part, which is never empty, takes a mark that no sum passes.
        const bool is_passed = running[threadIdx.x + 1] > target || threadIdx.x == THREADS - 1;
        if (before > target || !is_passed) continue;
        Int row = mine.begin;
        for (sum = 0; row < mine.end - 1; row++) {
            sum += odds(row);
            if (before + sum > target) break;
        }
        rows[mark] = row;
    }
}
