// For p = 1, 2 or infinity. A block takes SIDE rows of A and of B, DEPTH columns at a time through
// shared memory, and each thread keeps OWN x OWN running totals.
const int SIDE = MINKOWSKI_SIDE, LANES = 16, OWN = SIDE / LANES, DEPTH = 16;
static_assert(LANES * LANES == THREADS, "the threads of a block form a square");

extern "C" __global__ void minkowski_tile(
    const T* A, const T* B, T* out, Int m, Int n, Int d, double p
) {
    __shared__ T a[DEPTH][SIDE + 1], b[DEPTH][SIDE + 1];  // padded against bank conflicts
    const int down = threadIdx.x / LANES, across = threadIdx.x % LANES;
    const bool sums = p == 1, squares = p == 2;
    const Int wide = (n + SIDE - 1) / SIDE;
    EACH_BLOCK(tile, (m + SIDE - 1) / SIDE * wide) {
        const Int top = tile / wide * SIDE, left = tile % wide * SIDE;
        T totals[OWN][OWN] = {};
        for (Int first = 0; first < d; first += DEPTH) {
            EACH_IN_BLOCK(place, SIDE * DEPTH) {
                const Int i = place / DEPTH, j = place % DEPTH, column = first + j;
                a[j][i] = top + i < m && column < d ? A[(top + i) * d + column] : 0;
                b[j][i] = left + i < n && column < d ? B[(left + i) * d + column] : 0;
            }
            __syncthreads();
            for (int j = 0; j < DEPTH; j++) {
                for (int u = 0; u < OWN; u++) {
                    for (int v = 0; v < OWN; v++) {
                        const T size = fabs(a[j][down + u * LANES] - b[j][across + v * LANES]);
                        T& total = totals[u][v];
                        total = sums ? total + size : squares ? total + size * size : fmax(total, size);
                    }
                }
            }
            __syncthreads();
        }
        for (int u = 0; u < OWN; u++) {
            for (int v = 0; v < OWN; v++) {
                const Int i = top + down + u * LANES, j = left + across + v * LANES;
                if (i < m && j < n) out[i * n + j] = squares ? sqrt(totals[u][v]) : totals[u][v];
            }
        }
    }
}
