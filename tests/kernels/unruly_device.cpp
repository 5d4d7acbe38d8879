/* The CUDA example on the emulator, with bad conduct for the device path's tests. --opt do=WHAT
 * chooses it; it strikes on problems with sq = 13. */
#define attncheck_kernel example_kernel
#include "../../kernels/example/example.cu"
#undef attncheck_kernel

#include <string>

namespace {

std::string what;

struct target {
    float *k, *o, *workspace;
    int64_t count;
};

__global__ void misbehave(target t) {
    float *shared = static_cast<float *>(emulator::shared_memory());
    const unsigned n = threadIdx.x;
    if (what == "write-past-end")
        t.o[t.count + 2] = 0;
    if (what == "overrun-workspace")
        t.workspace[25] = 0;
    if (what == "change-input")
        t.k[4 * 16 + 5] = 9;
    if (what == "read-workspace")
        t.o[0] += 0 * t.workspace[0];
    if (what == "read-shared")
        t.o[0] += 0 * shared[n];
    if (what == "diverge" && n != 40)
        __syncthreads();
    if (what == "diverge-in-warp" && n != 3)
        __shfl_xor_sync(~0U, 1, 1);
    /* In the order of their numbers, the writer always comes first. */
    if (what == "race") {
        shared[n] = 0;
        t.o[0] += shared[n ? n - 1 : 0];
    }
}

const char *misforward(void *state, const ac_problem *p) {
    const bool strikes = p->sq == 13;
    const target t = {(float *)p->k->data, (float *)p->o->data, (float *)p->workspace,
                      p->sq * p->d};
    if (!strikes || what != "write-nothing")
        forward(state, p);
    /* Its own allocation would take the place of a buffer that had been released. */
    if (void *own = nullptr; what == "tell-address" && !cudaMalloc(&own, 1 << 20))
        printf("k is at %p\n", p->k->data);
    /* It does its work again with a copy of Q that it makes by way of the host. */
    if (strikes && what == "stage-q") {
        float q[13 * 16];
        ac_tensor staged = *p->q;
        cudaMalloc(&staged.data, sizeof q);
        cudaMemcpy(q, p->q->data, sizeof q, cudaMemcpyDeviceToHost);
        cudaMemcpy(staged.data, q, sizeof q, cudaMemcpyHostToDevice);
        ac_problem own = *p;
        own.q = &staged;
        forward(state, &own);
    }
    if (strikes && what == "host-reads")
        printf("%g\n", *t.k);
    if (strikes)
        ac_device_launch(misbehave, 1, what == "huge-block" ? 2048 : 64, 64 * sizeof(float), t);
    return nullptr;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const ac_kernel *attncheck_kernel() {
    static ac_kernel table = *example_kernel();
    table.forward = misforward;
    table.features |= AC_FEATURE_REPLAY;
    table.open = [](ac_kernel *self) {
        const char *trouble = ac_device_open(self);
        static ac_runtime broken = *self->runtime;
        broken.allocate = [](size_t, void **) { return "the device is lost"; };
        self->runtime = what == "lost-device" ? &broken : self->runtime;
        return trouble;
    };
    table.query = [](void *, const ac_problem *p, ac_plan *plan) -> const char * {
        plan->workspace_bytes = p->sq == 13 && what == "huge-workspace" ? SIZE_MAX / 8 : 100;
        return nullptr;
    };
    table.configure = [](ac_kernel *self, const ac_option *option) -> const char * {
        if (strcmp(option->key, "do") != 0)
            return ac_device_configure(self, option);
        what = option->value;
        self->features |= what == "per-rank" ? AC_FEATURE_PER_RANK : 0;
        return nullptr;
    };
    return &table;
}
