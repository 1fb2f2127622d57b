// One block for each problem.
extern "C" __global__ void kkt_multiplier(
    const double* x, const double* gradient, const double* low, const double* high,
    const double* least, const double* largest, double* out, Int batch, Int n
) {
    EACH_BLOCK(b, batch) {
        Sums<2> sums = {};
        EACH_IN_BLOCK(offset, n) {
            const Int i = b * n + offset;
            const bool is_free = x[i] > low[i] && x[i] < high[i];
            sums.of[0] += is_free ? gradient[i] : 0;
            sums.of[1] += is_free;
        }
        sums = sum_across_block(sums);
        const auto [total, n_free] = sums.of;
        if (threadIdx.x > 0) continue;
        const bool may_rise = least[b] < INFINITE, may_fall = largest[b] > -INFINITE;
        if (n_free > 0) out[b] = total / n_free;
        else if (may_rise && may_fall) out[b] = (least[b] + largest[b]) / 2;
        else out[b] = may_rise ? least[b] : may_fall ? largest[b] : 0;
    }
}
