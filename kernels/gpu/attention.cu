/* The cuda and hip kernels as a plugin: their table, options and launches. docs/gpu.md has the line
 * that builds this for each device, and for the emulator. */
#include "backward.cuh"
#include "decode.cuh"
#include "forward.cuh"

#ifndef AC_HIP
#include "forward_mma.cuh"
#endif

namespace {

struct settings {
    bool atomic = false, tensor_cores = true;
};

const char *configure(ac_kernel *self, const ac_option *option) {
    settings &chosen = *static_cast<settings *>(self->state);
    bool *flag = !strcmp(option->key, "atomic")         ? &chosen.atomic
                 : !strcmp(option->key, "tensor_cores") ? &chosen.tensor_cores
                                                        : nullptr;
    if (!flag)
        return ac_device_configure(self, option);
    *flag = !strcmp(option->value, "1");
    self->deterministic = self->batch_invariant = !chosen.atomic;
    return *flag || !strcmp(option->value, "0") ? nullptr : "it must be 0 or 1";
}

const char *open_device(ac_kernel *self) {
    const char *trouble = ac_device_open(self);
    bool available = false;
#ifdef AC_HIP
    hipFuncAttributes code = {};
    if (!trouble && hipFuncGetAttributes(&code, (const void *)forward_plain) != hipSuccess)
        return "it was not built for this device; see the build option amd_targets";
#else
    /* Code for an older target runs on a newer device, but has no such instruction. */
    cudaFuncAttributes code = {};
    if (!trouble && cudaFuncGetAttributes(&code, forward_mma<64>) != cudaSuccess)
        return "it was not built for this device; see the build option nvidia_targets";
    available = code.ptxVersion >= 80;
#endif
    static_cast<settings *>(self->state)->tensor_cores &= available;
    return trouble;
}

bool on_tensor_cores(const void *state, const ac_problem *p) {
    return static_cast<const settings *>(state)->tensor_cores && p->q->dtype != AC_FP32;
}

size_t queries_in(const ac_problem *p) {
    return (size_t)(p->b * p->hq * p->sq);
}

int splits_in(const ac_problem *p) {
    return tiles_of((int)p->skv, SPLIT_KEYS);
}

const char *plan_decode(const ac_problem *p, ac_plan *plan) {
    if (p->grad)
        return "a paged cache has no backward pass";
    if (p->q->dtype == AC_FP32)
        return "a paged cache needs a Q of 16 bits";
    if (p->sq > MAX_DECODE_QUERIES)
        return "a paged cache takes at most 16 queries for each sequence";
    plan->workspace_bytes =
        queries_in(p) * (size_t)(splits_in(p) * (PARTIAL_O + p->dv)) * sizeof(float);
    plan->forward_class = AC_CLASS_EXACT;
    plan->path = "paged decode";
    return nullptr;
}

const char *query(void *state, const ac_problem *p, ac_plan *plan) {
    if (p->d > MAX_DIM || p->dv > MAX_DIM)
        return "a head has over 256 channels";
    if (p->b * p->hq * (p->sq + p->skv + ROWS) > INT32_MAX)
        return "there are over 2^31 tokens";
    if (p->page_table)
        return plan_decode(p, plan);
    if (p->features & AC_FEATURE_KV_DTYPE)
        return "an fp8 cache must be paged";
    const bool atomic = static_cast<const settings *>(state)->atomic;
    plan->workspace_bytes =
        p->grad ? queries_in(p) * (size_t)(1 + atomic * p->d) * sizeof(float) : 0;
    plan->forward_class = on_tensor_cores(state, p) ? AC_CLASS_FLASH : AC_CLASS_EXACT;
    plan->backward_class = AC_CLASS_EXACT;
    plan->path = on_tensor_cores(state, p) ? "tensor cores" : "plain";
    return nullptr;
}

ac_tensor tensor(const ac_tensor *t) {
    return t ? *t : ac_tensor{};
}

problem arguments_of(const ac_problem *p) {
    const auto table = [](const ac_tensor *t) { return static_cast<int32_t *>(tensor(t).data); };
    const int64_t unbounded = INT64_C(1) << 40;
    return {*p->q,
            *p->k,
            *p->v,
            *p->o,
            *p->lse,
            tensor(p->dout),
            tensor(p->dq),
            tensor(p->dk),
            tensor(p->dvalue),
            tensor(p->bias),
            table(p->q_lengths),
            table(p->kv_lengths),
            table(p->diagonals),
            table(p->q_starts),
            table(p->kv_starts),
            (int)p->hq,
            (int)p->hkv,
            (int)p->sq,
            (int)p->skv,
            (int)p->d,
            (int)p->dv,
            p->diagonal,
            p->window_left < 0 ? -unbounded : -p->window_left,
            p->causal             ? 0
            : p->window_right < 0 ? unbounded
                                  : p->window_right,
            (float)p->scale,
            (float)p->softcap,
            static_cast<float *>(p->workspace),
            nullptr};
}

dim3 grid_of(int64_t b, int heads, int length, int size) {
    return dim3((unsigned)(b * heads * tiles_of(length, size)));
}

const char *decode(const ac_problem *given) {
    const decoding a = {arguments_of(given),      *given->page_table,
                        tensor(given->k_descale), tensor(given->v_descale),
                        splits_in(given),         static_cast<float *>(given->workspace)};
    const unsigned tiles = (unsigned)(given->b * given->hkv * row_tiles(a.p));
    ac_device_launch(decode_split, dim3(tiles * (unsigned)a.splits), THREADS, forward_bytes(a.p),
                     a);
    ac_device_launch(decode_merge, dim3(tiles), THREADS, 0, a);
    return nullptr;
}

const char *forward([[maybe_unused]] void *state, const ac_problem *given) {
    if (given->page_table)
        return decode(given);
    const problem p = arguments_of(given);
#ifndef AC_HIP
    if (on_tensor_cores(state, given)) {
        const auto kernel = p.dvalue <= 64    ? forward_mma<64>
                            : p.dvalue <= 128 ? forward_mma<128>
                                              : forward_mma<MAX_DIM>;
        ac_device_launch(kernel, grid_of(given->b, p.hq, p.sq, MMA_QUERIES), THREADS,
                         forward_mma_bytes(p), p);
        return nullptr;
    }
#endif
    ac_device_launch(forward_plain, grid_of(given->b, p.hq, p.sq, ROWS), THREADS, forward_bytes(p),
                     p);
    return nullptr;
}

const char *backward(void *state, const ac_problem *given) {
    problem p = arguments_of(given);
    const dim3 by_query = grid_of(given->b, p.hq, p.sq, ROWS);
    if (static_cast<const settings *>(state)->atomic) {
        p.dq_sum = p.delta + queries_in(given);
        (void)AC_GPU(MemsetAsync)(p.dq_sum, 0, queries_in(given) * (size_t)p.d * sizeof(float),
                                  ac_device_stream());
    }
    ac_device_launch(find_delta, by_query, THREADS, 0, p);
    ac_device_launch(backward_keys, grid_of(given->b, p.hkv, p.skv, ROWS), THREADS,
                     backward_bytes(p), p);
    if (p.dq_sum)
        ac_device_launch(finish_dq, by_query, THREADS, 0, p);
    else
        ac_device_launch(backward_queries, by_query, THREADS, backward_bytes(p), p);
    return nullptr;
}

} // namespace

const ac_kernel *attncheck_kernel(void) {
    static settings chosen;
    static ac_limits limits;
    static ac_kernel table;
    table.size = sizeof table;
    table.name = AC_GPU_NAME " attention";
    table.version = "1";
    table.features = AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_DIAGONAL | AC_FEATURE_GQA |
                     AC_FEATURE_DV | AC_FEATURE_STRIDES | AC_FEATURE_OUTPUT_DTYPE |
                     AC_FEATURE_LENGTHS | AC_FEATURE_PACKED | AC_FEATURE_BIAS | AC_FEATURE_SOFTCAP |
                     AC_FEATURE_SUPPLIED | AC_FEATURE_PAGED | AC_FEATURE_PREFIX |
                     AC_FEATURE_KV_DTYPE | AC_FEATURE_DESCALE | AC_FEATURE_REPLAY;
    limits.size = sizeof limits;
    limits.kv_dtypes = 1 << AC_E4M3 | 1 << AC_E5M2 | 1 << AC_E4M3FNUZ | 1 << AC_E5M2FNUZ;
    table.limits = &limits;
    table.deterministic = table.batch_invariant = 1;
    table.lse_base = AC_LSE_NATURAL;
    table.empty_lse = -INFINITY;
    table.state = &chosen;
    table.configure = configure;
    table.open = open_device;
    table.query = query;
    table.forward = forward;
    table.backward = backward;
    return &table;
}
