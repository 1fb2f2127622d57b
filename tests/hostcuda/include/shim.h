// Enough of CUDA C++ for g++ to compile CuPy's kernels, with CuPy's own headers.
#include <assert.h>
#include <string.h>

#include <utility>

#include "launch.h"

#define threadIdx cuda_now.thread
#define blockIdx cuda_now.block
#define blockDim cuda_now.size
#define gridDim cuda_now.grid
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __clz(x) ((x) ? __builtin_clz(x) : 32)
#define __float2half_rn(x) __builtin_bit_cast(unsigned short, (_Float16)(x))
#define __half2float(x) (float)__builtin_bit_cast(_Float16, (unsigned short)(x))
#define __half_as_ushort(h) __half_raw(h).x
#define __ushort_as_half(x) half(__half_raw{x})
#define __syncthreads() cuda_wait(BLOCK)
#define __syncwarp(...) cuda_wait(WARP)

// CUDA's min and max ignore a NaN.
template <class A, class B> auto min(A a, B b) -> decltype(+a + b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(+a + b) { return b > a || a != a ? b : a; }
template <class T> T atomicAdd(T* at, T value, int = 0) { return std::exchange(*at, *at + value); }
template <class T, class U> T atomicCAS(T* at, U old, U value) {
    return std::exchange(*at, *at == old ? value : *at);
}

template <class T> T __shfl_sync(unsigned, T value, int lane, int = 32) {
    static T lanes[32];
    lanes[threadIdx.x % 32] = value, __syncwarp();
    value = lanes[lane % 32], __syncwarp();
    return value;
}
template <class T> T __shfl_xor_sync(unsigned all, T value, int bits, int = 32) {
    return __shfl_sync(all, value, threadIdx.x ^ bits);
}
template <class T> T __shfl_up_sync(unsigned all, T value, int by, int = 32) {
    return __shfl_sync(all, value, threadIdx.x % 32 < by ? threadIdx.x : threadIdx.x - by);
}

template <class T> struct complex { T real() const, imag() const; };  // named, but never used
template <class T> T norm(const complex<T>&);

#include <cupy/carray.cuh>
#include <cupy/math_constants.h>

namespace hostcuda {
// An estimate of traffic: each array once, but no more of it than the loop has steps.
template <class T> size_t steps(const T&) { return 0; }
template <int n, bool s> size_t steps(const CIndexer<n, s>& loop) { return loop.size(); }
template <class T> size_t bytes(const T&, size_t) { return 0; }
template <class T, int n, bool c, bool s> size_t bytes(const CArray<T, n, c, s>& x, size_t most) {
    size_t size = 1;
    for (int axis = 0; axis < n; axis++) size *= x.strides()[axis] ? x.shape()[axis] : 1;
    return min(size, most) * sizeof(T);
}

template <auto f, class... A, size_t... i>
constexpr Kernel wrap(
    const char* name, Style style, bool flushes, void (*)(A...), std::index_sequence<i...>
) {
    return {name, style, flushes, [](void** a) { f(*(A*)a[i]...); }, [](void** a) {
        size_t most = 0;
        ((most = max(most, steps(*(A*)a[i]))), ...);
        return (bytes(*(A*)a[i], most) + ... + size_t(0));
    }};
}
template <class... A> constexpr auto positions(void (*)(A...)) { return std::index_sequence_for<A...>(); }
}

#define EXPORT(f, style, flushes) extern "C" __attribute__((externally_visible)) \
    const Kernel kernel_##f = hostcuda::wrap<f>(#f, style, flushes, f, hostcuda::positions(f));
