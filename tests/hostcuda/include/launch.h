// What the runtime and the compiled kernels share.
#pragma once
#include <stddef.h>

#include "keywords.h"

enum Wait { WARP, BLOCK, NOTHING };
enum Style { LOOP, THREADS_IN_TURN, FIBERS };

struct Place {
    Index thread, block, size, grid;
    alignas(16) char shared[49152];
};

struct Kernel {
    const char* name;
    Style style;
    bool flushes;  // denormals, to zero
    void (*run)(void** arguments);
    size_t (*bytes)(void** arguments);
};

extern "C" Place cuda_now;
extern "C" void cuda_wait(Wait);
