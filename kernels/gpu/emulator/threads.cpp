/* The emulated device's threads: fibers, and the order in which they run. */

/* A fortified longjmp refuses to go to another stack. */
#undef _FORTIFY_SOURCE
#include "emulator.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <setjmp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) (void)0
#define __sanitizer_finish_switch_fiber(...) (void)0
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr unsigned most_threads = 1024;
constexpr size_t stack_bytes = 128 << 10, most_shared = 128 << 10, fence = 1 << 20;

enum state { ready, at_exchange, at_barrier, finished };

struct fiber {
    jmp_buf place;
    const void *stack;
    size_t stack_size;
    state waiting;
    int line;
    unsigned exchanges;
};

fiber scheduler, fibers[most_threads];
unsigned current, lanes_in_warp;
const std::function<void()> *body;
/* Two sets, so that a lane which runs ahead does not overwrite what another has yet to read. */
lane_values shown[2][most_threads];
char *shared;

std::minstd_rand generator;
bool shuffling;
error last_error, sticky_error;
char diagnosis[200];

char *map_between_fences(size_t bytes) {
    char *mapping = static_cast<char *>(
        mmap(nullptr, bytes + 2 * fence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping + fence, bytes, PROT_READ | PROT_WRITE);
    return mapping + fence;
}

void switch_to(fiber &to, fiber &from) {
    [[maybe_unused]] void *fake_stack = nullptr;
    if (!_setjmp(from.place)) {
        __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_size);
        _longjmp(to.place, 1);
    }
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void wait_at(state what, int line) {
    fibers[current].waiting = what;
    fibers[current].line = line;
    switch_to(scheduler, fibers[current]);
}

/* A fiber lasts from launch to launch. */
void serve() {
    __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
    for (;;) {
        wait_at(finished, fibers[current].line);
        (*body)();
    }
}

/* A context is needed only to get on to the new stack: swapping one costs a system call. */
void create(fiber &f) {
    ucontext_t context;
    getcontext(&context);
    f.stack = context.uc_stack.ss_sp = map_between_fences(stack_bytes);
    f.stack_size = context.uc_stack.ss_size = stack_bytes;
    makecontext(&context, serve, 0);
    [[maybe_unused]] void *fake_stack = nullptr;
    if (!_setjmp(scheduler.place)) {
        __sanitizer_start_switch_fiber(&fake_stack, f.stack, f.stack_size);
        setcontext(&context);
    }
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

std::vector<unsigned> turns(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (shuffling)
        std::shuffle(order.begin(), order.end(), generator);
    return order;
}

/* Whether these threads are all waiting for the same thing. */
bool agree(unsigned first, unsigned count) {
    static const char *const doing[] = {"", "at an exchange on line", "at a barrier on line",
                                        "done, after line"};
    const fiber &a = fibers[first];
    for (unsigned n = first + 1; n < first + count; n++) {
        const fiber &b = fibers[n];
        if (a.waiting == b.waiting && (a.waiting == finished || a.line == b.line))
            continue;
        snprintf(diagnosis, sizeof diagnosis,
                 "divergent barrier in block %u: thread %u is %s %d, but thread %u is %s %d",
                 blockIdx.x, first, doing[a.waiting], a.line, n, doing[b.waiting], b.line);
        return false;
    }
    return true;
}

bool run_warp(unsigned first, unsigned count) {
    const std::vector<unsigned> order = turns(count);
    do {
        for (const unsigned turn : order) {
            current = first + turn;
            threadIdx = dim3(current % blockDim.x, current / blockDim.x % blockDim.y,
                             current / blockDim.x / blockDim.y);
            switch_to(fibers[current], scheduler);
        }
        if (!agree(first, count))
            return false;
    } while (fibers[first].waiting == at_exchange);
    return true;
}

bool run_block(unsigned threads) {
    for (unsigned n = 0; n < threads; n++)
        fibers[n].exchanges = fibers[n].line = 0;
    do {
        for (const unsigned warp : turns((threads + lanes_in_warp - 1) / lanes_in_warp)) {
            const unsigned first = warp * lanes_in_warp;
            if (!run_warp(first, std::min(lanes_in_warp, threads - first)))
                return false;
        }
        if (!agree(0, threads))
            return false;
    } while (fibers[0].waiting != finished);
    return true;
}

} // namespace

error launch(const std::function<void()> &kernel, dim3 grid, dim3 block, size_t shared_bytes,
             unsigned warp_size) {
    const unsigned threads = block.x * block.y * block.z, blocks = grid.x * grid.y * grid.z;
    if (!threads || threads > most_threads || !blocks || grid.y > 65535 || grid.z > 65535)
        return last_error = bad_launch;
    for (current = 0; current < threads; current++)
        if (!fibers[current].stack)
            create(fibers[current]);
    /* It ends at a fence, so that an overrun crashes. */
    static char *const shared_end = map_between_fences(most_shared) + most_shared;
    shared = shared_end - (shared_bytes + 3) / 4 * 4;
    body = &kernel;
    lanes_in_warp = warp_size;
    gridDim = grid;
    blockDim = block;
    expose_memory(true);
    for (const unsigned n : turns(sticky_error ? 0 : blocks)) {
        blockIdx = dim3(n % grid.x, n / grid.x % grid.y, n / grid.x / grid.y);
        memset(shared, 0xFF, shared_bytes);
        if (!run_block(threads)) {
            sticky_error = divergence;
            break;
        }
    }
    expose_memory(false);
    return success;
}

void shuffle(unsigned seed) {
    shuffling = seed;
    generator.seed(seed);
}

void *shared_memory() {
    return shared;
}

void barrier(int line) {
    wait_at(at_barrier, line);
}

unsigned lane() {
    return current % lanes_in_warp;
}

const lane_values *exchange(const float *values, int count, int line) {
    lane_values *all = shown[fibers[current].exchanges++ % 2];
    std::copy(values, values + count, all[current]);
    wait_at(at_exchange, line);
    return all + current - lane();
}

const char *describe(error what) {
    const char *const texts[] = {"no error", "invalid argument", "out of memory",
                                 "invalid configuration", diagnosis};
    return texts[what];
}

error take_error() {
    const error taken = last_error;
    last_error = success;
    return taken;
}

error synchronize() {
    return sticky_error;
}

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

} // namespace emulator
