// A stand-in for the CUDA runtime and driver: device memory is host memory, and all work is
// finished when the call returns. x86-64 Linux only.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "include/launch.h"

enum Error { OK = 0, INVALID = 1, NO_MEMORY = 2, NO_DEVICE = 101, NO_IMAGE = 200, NOT_FOUND = 500 };
enum Counter { LAUNCHES, WAITS, TO_DEVICE, TO_HOST, ON_DEVICE, MALLOCS, COUNTERS };
struct Allocation { size_t size; int device; };

static const int DEVICES = 2;
static thread_local int device;
static size_t used[DEVICES];
static auto& allocations = *new std::map<char*, Allocation>;
static std::mutex memory_lock, launch_lock;

extern "C" {
size_t capacity, counters[COUNTERS];
void (*observer)(const char* name, size_t blocks, size_t bytes, int device);
Place cuda_now;

void count(Counter counter, size_t amount, const char* name, size_t blocks, size_t bytes) {
    __atomic_add_fetch(&counters[counter], amount, __ATOMIC_RELAXED);
    if (observer) observer(name, blocks, bytes, device);
}

// Makes the function at `from` jump to `to`. CuPy links the runtime statically.
void redirect(char* from, void* to) {
    char* page = from - (size_t)from % getpagesize();
    mprotect(page, from + 13 - page, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(from, "\x49\xbb", 2), memcpy(from + 2, &to, 8), memcpy(from + 10, "\x41\xff\xe3", 3);
}

// The runtime. host_X replaces X.

#define SUCCEEDS(name) int host_##name() { return OK; }
#define GIVES(name, value) int host_##name(int* out) { return *out = value, OK; }
#define CREATES(name) int host_##name(void** out) { return *out = malloc(1), OK; }
#define BLOCKS(name) int host_##name() { return count(WAITS, 1, "wait", 0, 0), OK; }
SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaEventRecord) SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventDestroy) SUCCEEDS(cudaStreamDestroy) SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamWaitEvent)
GIVES(cudaGetDevice, device) GIVES(cudaGetDeviceCount, DEVICES) GIVES(cudaDeviceCanAccessPeer, 0)
GIVES(cudaDriverGetVersion, 13000) GIVES(cudaRuntimeGetVersion, 13000)
CREATES(cudaEventCreateWithFlags) CREATES(cudaStreamCreate) CREATES(cudaStreamCreateWithFlags)
CREATES(cudaStreamCreateWithPriority)
BLOCKS(cudaDeviceSynchronize) BLOCKS(cudaStreamSynchronize) BLOCKS(cudaEventSynchronize)

int host_cudaSetDevice(int id) { return 0 <= id && id < DEVICES ? device = id, OK : NO_DEVICE; }
int host_cudaStreamIsCapturing(void*, int* status) { return *status = 0, OK; }
int host_cudaHostAlloc(void** out, size_t size) { return *out = malloc(size), OK; }
int host_cudaFreeHost(void* pointer) { return free(pointer), OK; }

int host_cudaGetDeviceProperties(char* out) {
    const int WARP_SIZE_AT = 308;  // the name comes first, and all else is left zero
    return strncpy(out, "hostcuda", 1000), out[WARP_SIZE_AT] = 32, OK;
}

int host_cudaDeviceGetAttribute(int* out, int which) {
    // Threads in a block, shared bytes, warp size, multiprocessors, compute capability: an H100's.
    std::map<int, int> known = {{1, 1024}, {8, 49152}, {10, 32}, {16, 132}, {75, 9}, {76, 0}};
    return *out = known[which], OK;
}

int host_cudaMemGetInfo(size_t* available, size_t* total) {
    return *available = capacity - std::min(capacity, used[device]), *total = capacity, OK;
}

int host_cudaMalloc(char** out, size_t size) {
    count(MALLOCS, 1, "malloc", 0, size);
    std::lock_guard guard(memory_lock);
    if (used[device] + size > capacity || posix_memalign((void**)out, 512, size)) return NO_MEMORY;
    memset(*out, 0xff, std::min<size_t>(size, 1 << 24));  // NaN or -1, if read before written
    allocations[*out] = {size, device};
    return used[device] += size, OK;
}

int host_cudaFree(char* pointer) {
    std::lock_guard guard(memory_lock);
    if (auto gone = allocations.extract(pointer)) used[gone.mapped().device] -= gone.mapped().size;
    return free(pointer), OK;
}

static int owner(char* pointer) {  // -1 is the host
    std::lock_guard guard(memory_lock);
    auto found = allocations.upper_bound(pointer);
    if (found-- == allocations.begin()) return -1;
    return pointer < found->first + found->second.size ? found->second.device : -1;
}

struct Attributes { int type, device; void *on_device, *on_host; };
int host_cudaPointerGetAttributes(Attributes* out, char* pointer) {
    const int id = owner(pointer);
    return *out = id < 0 ? Attributes{0, -2, 0, pointer} : Attributes{2, id, pointer, 0}, OK;
}

int host_cudaMemcpyAsync(char* to, char* from, size_t size) {
    if (owner(to) < 0) count(TO_HOST, size, "to_host", 0, size);
    else if (owner(from) < 0) count(TO_DEVICE, size, "to_device", 0, size);
    else count(ON_DEVICE, size, "on_device", 0, size);
    return memmove(to, from, size), OK;
}

int host_cudaMemcpy(char* to, char* from, size_t size) {
    if (owner(to) < 0 || owner(from) < 0) host_cudaDeviceSynchronize();
    return host_cudaMemcpyAsync(to, from, size);
}

int host_cudaMemsetAsync(void* to, int value, size_t size) {
    return count(LAUNCHES, 1, "memset", 0, size), memset(to, value, size), OK;
}
int host_cudaMemset(void*, int, size_t) __attribute__((alias("host_cudaMemsetAsync")));

// The threads of a block are fibers, each run as far as its next barrier.

__attribute__((visibility("hidden"))) void jump(void** save, void* stack);
asm("jump: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
    "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

alignas(64) static void* stacks[1024][2056];  // not a power of two, which would crowd the cache
static void *tops[1024], *launcher, **arguments;
static bool finished[1024];
static unsigned alive;
static const Kernel* running;

// Passes on round the warp or the block. The lanes of a warp must all reach its barriers.
void cuda_wait(Wait what) {
    const unsigned me = cuda_now.thread.x, threads = cuda_now.size.x;
    if (what == NOTHING) finished[me] = true, alive--;
    if (!alive) return jump(&tops[me], launcher);
    unsigned next = me;
    do {
        if (what == WARP && (next % 32 == 31 || next + 1 == threads)) next -= next % 32;
        else if (++next == threads) next = 0;
    } while (finished[next]);
    cuda_now.thread.x = next;
    if (next != me) jump(&tops[me], tops[next]);
}

static void begin() { running->run(arguments), cuda_wait(NOTHING); }

static void run_block(unsigned threads) {
    for (unsigned t = 0; t < threads; t++) {  // six registers, then where `jump` returns to
        stacks[t][2054] = (void*)begin, tops[t] = &stacks[t][2048], finished[t] = false;
    }
    alive = threads, cuda_now.thread.x = 0;
    jump(&launcher, tops[0]);
}

// While it lives, denormal operands and results count as zero.
struct Flushing {
    const unsigned before = _mm_getcsr();
    Flushing(bool is_on) { _mm_setcsr(is_on ? before | 0x8040 : before); }
    ~Flushing() { _mm_setcsr(before); }
};

// The driver. A module's image is the path of a shared library.

int cuGetErrorName(int, const char** text) { return *text = "CUDA_ERROR", OK; }
int cuGetErrorString(int, const char** text) { return *text = "refused by hostcuda", OK; }
int cuModuleLoadData(void** out, char* path) { return (*out = dlopen(path, RTLD_NOW)) ? OK : NO_IMAGE; }
int cuModuleUnload() { return OK; }

int cuModuleGetFunction(void** out, void* module, char* name) {
    return (*out = dlsym(module, (std::string("kernel_") + name).c_str())) ? OK : NOT_FOUND;
}

int cuLaunchKernel(const Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned shared, void*, void** given) {
    const bool legal = gx && gx < 1u << 31 && bx && bx <= 1024 && shared <= sizeof cuda_now.shared;
    if (!legal || gy != 1 || gz != 1 || by != 1 || bz != 1) return INVALID;
    count(LAUNCHES, 1, kernel->name, gx, kernel->bytes(given));
    std::lock_guard guard(launch_lock);
    const Flushing flushing(kernel->flushes);
    running = kernel, arguments = given, cuda_now.grid.x = gx, cuda_now.size.x = bx;
    if (kernel->style == LOOP) return kernel->run(given), OK;
    for (cuda_now.block.x = gx; cuda_now.block.x--;) {
        if (kernel->style == FIBERS) run_block(bx);
        else for (cuda_now.thread.x = bx; cuda_now.thread.x--;) kernel->run(given);
    }
    return OK;
}
}
