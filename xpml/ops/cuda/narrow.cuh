// Products of narrow rows that are never stored. Each thread keeps one row in registers, while the
// block brings the other rows through shared memory. Loops over a row are unrolled, since an index
// that is not a constant would move it out of the registers. Zeros fill a row up to ROW_SIZE.
const int STAGED = 64, CHAINS = 4;
static_assert(ROW_SIZE % CHAINS == 0, "a row is a whole number of steps");

struct Row {
    T entries[ROW_SIZE];

    // entry(j) for each j below `width` in turn, and then zeros.
    template <typename Source>
    __device__ void fill(int width, Source entry) {
#pragma unroll
        for (int j = 0; j < ROW_SIZE; j++) entries[j] = j < width ? entry(j) : 0;
    }

    __device__ void set(int place, T value) {
#pragma unroll
        for (int j = 0; j < ROW_SIZE; j++) entries[j] = j == place ? value : entries[j];
    }

    // Calls visit(i, product) for these rows i of `others`, in order. All threads must call it.
    template <typename Visit>
    __device__ void each_product(const T* others, int width, Part rows, Visit visit) const {
        alignas(16) __shared__ T staged[STAGED][ROW_SIZE];  // aligned, for wide loads
        for (Int first = rows.begin; first < rows.end; first += STAGED) {
            const int count = rows.end - first < STAGED ? rows.end - first : STAGED;
            for (int place = threadIdx.x; place < count * ROW_SIZE; place += THREADS) {
                const int i = place / ROW_SIZE, j = place % ROW_SIZE;
                staged[i][j] = j < width ? others[(first + i) * width + j] : 0;
            }
            __syncthreads();
            for (int i = 0; i < count; i++) {
                T sums[CHAINS] = {};
#pragma unroll
                for (int j = 0; j < ROW_SIZE; j += CHAINS) {
#pragma unroll
                    for (int c = 0; c < CHAINS; c++) {
                        sums[c] = fma(entries[j + c], staged[i][j + c], sums[c]);
                    }
                }
                visit(first + i, (sums[0] + sums[1]) + (sums[2] + sums[3]));
            }
            __syncthreads();
        }
    }
};
