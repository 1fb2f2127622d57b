// CUDA's keywords and bit casts, for g++. Blocks run one at a time, so shared memory is static.
#pragma once
#include <math.h>

#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))

struct Index { unsigned x; };
