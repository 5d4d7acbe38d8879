/* The runtime's functions, under the prefix that EMULATED(name) gives them. */
#pragma once

#include "emulator.h"

#include <stdio.h>
#include <vector>

typedef emulator::error EMULATED(Error_t);
typedef void *EMULATED(Stream_t);
typedef double *EMULATED(Event_t);

constexpr auto EMULATED(Success) = emulator::success;
constexpr auto EMULATED(MemcpyHostToDevice) = emulator::to_device;
constexpr auto EMULATED(MemcpyDeviceToHost) = emulator::to_host;
constexpr unsigned EMULATED(StreamNonBlocking) = 1;

constexpr auto &EMULATED(GetErrorString) = emulator::describe;
constexpr auto &EMULATED(GetLastError) = emulator::take_error;
constexpr auto &EMULATED(DeviceSynchronize) = emulator::synchronize;
constexpr auto &EMULATED(Malloc) = emulator::allocate;
constexpr auto &EMULATED(Free) = emulator::release;
constexpr auto &EMULATED(Memcpy) = emulator::copy;

namespace emulator {

typedef std::vector<std::function<error()>> graph;
inline graph *capturing;

/* Work is done at once, unless a graph is being captured. */
inline error queue(const std::function<error()> &work) {
    if (!capturing)
        return work();
    capturing->push_back(work);
    return success;
}

} // namespace emulator

typedef emulator::graph *EMULATED(Graph_t), *EMULATED(GraphExec_t);
constexpr int EMULATED(StreamCaptureModeGlobal) = 0;

inline emulator::error EMULATED(StreamBeginCapture)(void *, int) {
    emulator::capturing = new emulator::graph();
    return emulator::success;
}

inline emulator::error EMULATED(StreamEndCapture)(void *, emulator::graph **graph) {
    *graph = emulator::capturing;
    emulator::capturing = nullptr;
    return emulator::success;
}

inline emulator::error EMULATED(GraphInstantiate)(emulator::graph **copy,
                                                  const emulator::graph *graph, void *, char *,
                                                  size_t) {
    *copy = new emulator::graph(*graph);
    return emulator::success;
}

inline emulator::error EMULATED(GraphDestroy)(emulator::graph *graph) {
    delete graph;
    return emulator::success;
}

constexpr auto &EMULATED(GraphExecDestroy) = EMULATED(GraphDestroy);

inline emulator::error EMULATED(GraphLaunch)(const emulator::graph *graph, void *) {
    for (const auto &work : *graph)
        if (const emulator::error trouble = work())
            return trouble;
    return emulator::success;
}

inline emulator::error EMULATED(MemsetAsync)(void *memory, int byte, size_t bytes, void *) {
    return emulator::queue([=] { return emulator::fill(memory, byte, bytes); });
}

inline emulator::error EMULATED(GetDeviceCount)(int *count) {
    *count = 1;
    return emulator::success;
}

inline emulator::error EMULATED(SetDevice)(int index) {
    return index ? emulator::bad_value : emulator::success;
}

inline emulator::error EMULATED(GetDeviceProperties)(emulator::properties *facts, int) {
    *facts = {"emulator on a CPU", "gfx90a", 8, 0, warpSize, 0};
    return emulator::success;
}

inline emulator::error EMULATED(DriverGetVersion)(int *version) {
    *version = 0;
    return emulator::success;
}

constexpr auto &EMULATED(RuntimeGetVersion) = EMULATED(DriverGetVersion);

/* Work is done as it is queued, so a stream is nothing, and an event is a time. */
inline emulator::error EMULATED(StreamCreateWithFlags)(void **stream, unsigned) {
    *stream = stream;
    return emulator::success;
}

inline emulator::error EMULATED(EventCreate)(double **event) {
    *event = new double();
    return emulator::success;
}

inline emulator::error EMULATED(EventRecord)(double *event, void *) {
    *event = emulator::now();
    return emulator::success;
}

inline emulator::error EMULATED(EventElapsedTime)(float *milliseconds, const double *start,
                                                  const double *stop) {
    *milliseconds = (float)((*stop - *start) * 1e3);
    return emulator::success;
}
