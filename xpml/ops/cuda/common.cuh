// What every kernel begins with. launching.py has defined T, the data's type, and sizes such as
// THREADS, a block's. Offsets are 64-bit, and nothing is added atomically, so results repeat.
// No caller passes NaN, which fmin and fmax would drop.
typedef long long Int;

#define INFINITE (__longlong_as_double(0x7ff0000000000000LL))
// A grid may be smaller than the work, so blocks and threads stride over it.
#define EACH_BLOCK(i, count) for (Int i = blockIdx.x; i < (count); i += gridDim.x)
#define EACH_IN_BLOCK(i, count) for (Int i = threadIdx.x; i < (count); i += THREADS)
#define EACH_IN_GRID(i, count) \
    for (Int i = (Int)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (Int)gridDim.x * THREADS)

// How many parts of this size it takes to hold `count`.
__device__ Int parts(Int count, Int size) { return (count + size - 1) / size; }

// An array in either precision, read as double. That spares compiling a kernel for each.
struct Floats {
    const void* data;
    Int bytes;  // of one entry

    __device__ double operator[](Int i) const {
        return bytes == 4 ? ((const float*)data)[i] : ((const double*)data)[i];
    }
};

// The range of the numbers below `count` that is one of so many even parts.
struct Part {
    Int begin, end;

    __device__ Part(Int count, Int part, Int n_parts)
        : begin(count * part / n_parts), end(count * (part + 1) / n_parts) {}
};

// Some doubles that are summed together.
template <int N>
struct Sums {
    double of[N];
};

// Merges one value from each thread of the block, in a fixed order, and gives all the result.
template <typename V, typename Merge>
__device__ V across_block(V mine, Merge merge) {
    const int GROUPS = 16;
    __shared__ V given[THREADS], merged[GROUPS];
    given[threadIdx.x] = mine;
    __syncthreads();
    if (threadIdx.x < GROUPS) {
        for (int t = threadIdx.x + GROUPS; t < THREADS; t += GROUPS) mine = merge(mine, given[t]);
        merged[threadIdx.x] = mine;
    }
    __syncthreads();
    V result = merged[0];
    for (int group = 1; group < GROUPS; group++) result = merge(result, merged[group]);
    return result;
}

template <int N>
__device__ Sums<N> sum_across_block(Sums<N> mine) {
    return across_block(mine, [](Sums<N> a, Sums<N> b) {
        for (int i = 0; i < N; i++) a.of[i] += b.of[i];
        return a;
    });
}

// A value, and where it came from. Among equal values the lowest position comes first.
template <typename V>
struct Entry {
    V value;
    Int position;

    __device__ bool operator<(Entry other) const {
        return value < other.value || (value == other.value && position < other.position);
    }
};

template <typename V>
__device__ Entry<V> least_across_block(Entry<V> mine) {
    return across_block(mine, [](Entry<V> a, Entry<V> b) { return b < a ? b : a; });
}
