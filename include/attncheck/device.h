/* A helper for plugins whose kernels run on a CUDA or HIP device, in C++17. docs/gpu.md explains.
 *
 * Put ac_device_configure and ac_device_open in the table. The worker then hands `forward` and
 * `backward` tensors and a workspace in device memory. They queue their work on ac_device_stream()
 * and return; the worker waits for it, and finds any error. */
#ifndef ATTNCHECK_DEVICE_H
#define ATTNCHECK_DEVICE_H

#include "kernel.h"

#include <stdio.h>
#include <stdlib.h>

/* AC_GPU(Malloc) is cudaMalloc or hipMalloc. */
#if defined(__HIPCC__) || defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime.h>
#define AC_HIP 1
#define AC_GPU(name) hip##name
#define AC_GPU_NAME "HIP"
typedef hipDeviceProp_t ac_device_properties;
#else
#include <cuda_runtime.h>
#define AC_GPU(name) cuda##name
#define AC_GPU_NAME "CUDA"
typedef cudaDeviceProp ac_device_properties;
#endif

namespace ac_device_detail {

struct state {
    int index;
    ac_device_properties properties;
    AC_GPU(Stream_t) stream;
    AC_GPU(Event_t) start, stop;
    AC_GPU(GraphExec_t) graph;    /* the last that was captured */
    AC_GPU(Error_t) launch_error; /* the first of this pass */
    char description[400], message[400];
};
inline state the;

inline const char *failure(const char *what, AC_GPU(Error_t) error) {
    if (error == AC_GPU(Success))
        return NULL;
    snprintf(the.message, sizeof the.message, "%s: %s", what, AC_GPU(GetErrorString)(error));
    return the.message;
}

inline const char *allocate(size_t bytes, void **memory) {
    const char *trouble = failure("allocating device memory", AC_GPU(Malloc)(memory, bytes));
    (void)AC_GPU(GetLastError)(); /* so that it is not taken for the next launch's */
    return trouble;
}

inline void release(void *memory) {
    (void)AC_GPU(Free)(memory);
}

inline const char *copy(void *to, const void *from, size_t bytes, int32_t to_device) {
    const auto kind = to_device ? AC_GPU(MemcpyHostToDevice) : AC_GPU(MemcpyDeviceToHost);
    return failure("copying", AC_GPU(Memcpy)(to, from, bytes, kind));
}

/* A copy from pageable memory may still be under way, and our stream would not wait for it. */
inline const char *begin() {
    const char *trouble = failure("copying", AC_GPU(DeviceSynchronize)());
    return trouble ? trouble : failure("timing", AC_GPU(EventRecord)(the.start, the.stream));
}

/* In some runtimes, the next call that succeeds hides a launch's error. */
inline void note_launch() {
    const AC_GPU(Error_t) error = AC_GPU(GetLastError)();
    the.launch_error = the.launch_error == AC_GPU(Success) ? error : the.launch_error;
}

/* It waits for the whole device, in case the kernel has used a stream of its own. */
inline const char *finish(double *seconds) {
    note_launch();
    const char *trouble = failure("a launch failed", the.launch_error);
    the.launch_error = AC_GPU(Success);
    if (trouble)
        return trouble;
    (void)AC_GPU(EventRecord)(the.stop, the.stream);
    trouble = failure("the device failed", AC_GPU(DeviceSynchronize)());
    float milliseconds = 0;
    if (!trouble)
        trouble = failure("timing", AC_GPU(EventElapsedTime)(&milliseconds, the.start, the.stop));
    *seconds = milliseconds * 1e-3;
    return trouble;
}

inline const char *begin_capture() {
    return failure("capturing a graph",
                   AC_GPU(StreamBeginCapture)(the.stream, AC_GPU(StreamCaptureModeGlobal)));
}

inline const char *end_capture() {
    if (the.graph)
        (void)AC_GPU(GraphExecDestroy)(the.graph);
    the.graph = NULL;
    AC_GPU(Graph_t) recorded = NULL;
    AC_GPU(Error_t) error = AC_GPU(StreamEndCapture)(the.stream, &recorded);
    if (error == AC_GPU(Success)) {
        error = AC_GPU(GraphInstantiate)(&the.graph, recorded, NULL, NULL, 0);
        (void)AC_GPU(GraphDestroy)(recorded);
    }
    return failure("capturing a graph", error);
}

inline const char *replay() {
    return failure("launching a graph", AC_GPU(GraphLaunch)(the.graph, the.stream));
}

inline long number_in(const char *variable, long fallback) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : fallback;
}

/* The jobs of a run, and the ranks of each, take a host's devices in turn. */
inline long turn() {
    return number_in("ATTNCHECK_JOB", 0) * number_in("ATTNCHECK_RANKS", 1) +
           number_in("LOCAL_RANK", 0);
}

inline void describe() {
    int driver = 0, runtime = 0;
    (void)AC_GPU(DriverGetVersion)(&driver);
    (void)AC_GPU(RuntimeGetVersion)(&runtime);
    const ac_device_properties &p = the.properties;
#ifdef AC_HIP
    const char *architecture = p.gcnArchName;
#else
    char architecture[32];
    snprintf(architecture, sizeof architecture, "sm_%d%d", p.major, p.minor);
#endif
    snprintf(the.description, sizeof the.description,
             "%.200s (%.64s, %zu MiB; " AC_GPU_NAME " driver %d, runtime %d)", p.name, architecture,
             p.totalGlobalMem >> 20, driver, runtime);
}

} // namespace ac_device_detail

/* Not the default stream, and not synchronised with it. */
inline AC_GPU(Stream_t) ac_device_stream() {
    return ac_device_detail::the.stream;
}

inline const ac_device_properties &ac_device_facts() {
    return ac_device_detail::the.properties;
}

/* Takes --opt device=N. Without it, jobs and ranks take a host's devices in turn. */
inline const char *ac_device_configure(ac_kernel *, const ac_option *option) {
    char *end = NULL;
    const long number = strtol(option->value, &end, 10);
    const bool counts = end != option->value && !*end && number >= 0 && number < 1 << 20;
#ifdef AC_EMULATOR
    if (!strcmp(option->key, "shuffle")) {
        emulator::shuffle((unsigned)number);
        return counts ? NULL : "it must be a seed";
    }
#endif
    if (strcmp(option->key, "device") != 0)
        return "there is no such option";
    ac_device_detail::the.index = (int)number + 1;
    return counts ? NULL : "it must be the number of a device";
}

inline const char *ac_device_open(ac_kernel *self) {
    using namespace ac_device_detail;
    int count = 0;
    const char *trouble =
        failure("no " AC_GPU_NAME " driver or device", AC_GPU(GetDeviceCount)(&count));
    if (trouble || count < 1 || the.index > count)
        return trouble ? trouble : "there is no such " AC_GPU_NAME " device";
    const int index = the.index ? the.index - 1 : (int)(turn() % count);
    const AC_GPU(Error_t)
        steps[] = {AC_GPU(SetDevice)(index), AC_GPU(GetDeviceProperties)(&the.properties, index),
                   AC_GPU(StreamCreateWithFlags)(&the.stream, AC_GPU(StreamNonBlocking)),
                   AC_GPU(EventCreate)(&the.start), AC_GPU(EventCreate)(&the.stop)};
    for (const AC_GPU(Error_t) step : steps)
        if (failure("opening the device", step))
            return the.message;
    describe();
    static const ac_runtime runtime = {sizeof runtime, allocate,      release,     copy,  begin,
                                       finish,         begin_capture, end_capture, replay};
    self->runtime = &runtime;
    self->device = the.description;
#ifdef AC_EMULATOR
    self->emulated = 1;
#endif
    return NULL;
}

/* As kernel<<<grid, block, shared, ac_device_stream()>>>(arguments), which a C++ compiler takes
 * too, and so the emulator. */
template <typename Arguments>
void ac_device_launch(void (*kernel)(Arguments), dim3 grid, dim3 block, size_t shared,
                      Arguments arguments) {
#ifdef AC_HIP
    hipLaunchKernelGGL(kernel, grid, block, shared, ac_device_stream(), arguments);
#else
    void *pointers[] = {&arguments};
    if (shared > 48 << 10)
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared);
    cudaLaunchKernel(kernel, grid, block, pointers, shared, ac_device_stream());
#endif
    ac_device_detail::note_launch();
}

#endif
