// For the sanitizers, which cannot follow fibers: one real thread for each CUDA thread.
// Arguments come from standard input and go back to standard output. Each array gets exactly its
// own bytes, so that AddressSanitizer sees any step outside.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "keywords.h"

thread_local Index threadIdx, blockIdx;
Index gridDim;
pthread_barrier_t barrier;

void __syncthreads() { pthread_barrier_wait(&barrier); }

template <typename A>
A argument(char* bytes) {
    if constexpr (std::is_pointer_v<A>) return reinterpret_cast<A>(bytes);
    else return *reinterpret_cast<A*>(bytes);
}

template <typename... A>
int run(void (*kernel)(A...), unsigned blocks, unsigned threads) {
    char* bytes[sizeof...(A)];
    long long sizes[sizeof...(A)];
    for (size_t i = 0; i < sizeof...(A); i++) {
        if (fread(&sizes[i], 8, 1, stdin) != 1) return 2;
        bytes[i] = sizes[i] ? static_cast<char*>(malloc(sizes[i])) : nullptr;
        if (sizes[i] && fread(bytes[i], sizes[i], 1, stdin) != 1) return 2;
    }
    gridDim.x = blocks;
    pthread_barrier_init(&barrier, nullptr, threads);
    std::vector<std::thread> team;
    for (unsigned t = 0; t < threads; t++) {
        team.emplace_back([&, t] {
            threadIdx.x = t;
            for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
                [&]<size_t... I>(std::index_sequence<I...>) {
                    kernel(argument<A>(bytes[I])...);
                }(std::index_sequence_for<A...>{});
                __syncthreads();  // the next block takes over the shared memory
            }
        });
    }
    for (auto& thread : team) thread.join();
    for (size_t i = 0; i < sizeof...(A); i++) {
        if (sizes[i]) fwrite(bytes[i], 1, sizes[i], stdout);
        free(bytes[i]);
    }
    return 0;
}
