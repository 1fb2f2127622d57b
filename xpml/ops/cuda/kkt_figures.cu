// One block for each share of each problem. `out` is (4, batch, shares): the sums of the squares,
// of the active entries, of the sizes, and of x times the gradient.
extern "C" __global__ void kkt_figures(
    const double* x, const double* g, const double* low, const double* high,
    const double* least, const double* largest, double* out,
    Int batch, Int n, Int shares, double active_share
) {
    EACH_BLOCK(task, batch * shares) {
        const Int b = task / shares;
        const Share share(n, task % shares, shares);
        const double near = active_share * (largest[b] - least[b]);
        Sums<4> sums = {};
        EACH_IN_BLOCK(place, share.end - share.begin) {
            const Int i = b * n + share.begin + place;
            const bool rises = x[i] < high[i] && g[i] <= largest[b] - near;
            const bool falls = x[i] > low[i] && g[i] >= least[b] + near;
            sums.of[0] += x[i] * x[i], sums.of[1] += rises || falls;
            sums.of[2] += fabs(x[i]), sums.of[3] += x[i] * g[i];
        }
        sums = sum_across_block(sums);
        for (int figure = 0; threadIdx.x == 0 && figure < 4; figure++) {
            out[figure * batch * shares + task] = sums.of[figure];
        }
    }
}
