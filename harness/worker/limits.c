#include "harness/worker/limits.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

static bool allows(const int32_t *sizes, int64_t size) {
    bool found = !*sizes;
    for (int n = 0; n < AC_MOST_SIZES && sizes[n]; n++)
        found |= sizes[n] == size;
    return found;
}

static const char *refuse(ac_limited *limited, const char *format, int64_t number) {
    snprintf(limited->message, sizeof limited->message, format, number);
    return limited->message;
}

static const char *check_lengths(ac_limited *limited, const ac_problem *p) {
    const ac_limits *l = &limited->limits;
    const int64_t multiple = l->length_multiple ? l->length_multiple : 1;
    for (int64_t b = 0; b < (p->q_lengths ? p->b : 1); b++) {
        const int64_t queries = p->q_lengths ? ac_load_int(p->q_lengths, b, 0, 0, 0) : p->sq;
        const int64_t keys = p->kv_lengths ? ac_load_int(p->kv_lengths, b, 0, 0, 0) : p->skv;
        if (l->decode_only && (queries != 1 || p->sq != 1))
            return "it only decodes, with one query for each sequence";
        if (l->square_only && (queries != keys || p->sq != p->skv))
            return "it takes only as many queries as keys";
        if (keys % multiple || p->skv % multiple ||
            (!l->decode_only && (queries % multiple || p->sq % multiple)))
            return refuse(limited, "its lengths must be multiples of %" PRId64, multiple);
    }
    return NULL;
}

static const char *check(ac_limited *limited, const ac_problem *p) {
    static const char *const dtypes[] = {
#define DTYPE(id, name, ...) [id] = name " is not among its dtypes",
#include "base/dtypes.def"
    };
    static const char *const kv_dtypes[] = {
#define DTYPE(id, name, ...) [id] = name " is not among its kv_dtypes",
#include "base/dtypes.def"
    };
    const ac_limits *l = &limited->limits;
    if (l->dtypes && !(l->dtypes >> p->q->dtype & 1))
        return dtypes[p->q->dtype];
    const ac_dtype q = p->q->dtype, k = p->k->dtype, v = p->v->dtype;
    const uint32_t of_cache = l->kv_dtypes ? l->kv_dtypes | 1U << q : UINT32_MAX;
    if (!(of_cache >> k & 1) || !(of_cache >> v & 1))
        return kv_dtypes[of_cache >> k & 1 ? v : k];
    if (!allows(l->head_sizes, p->d) || !allows(l->head_sizes, p->dv))
        return refuse(limited, "%" PRId64 " is not among its head sizes",
                      allows(l->head_sizes, p->d) ? p->dv : p->d);
    if (l->paged_only && !p->page_table)
        return "it takes only a paged cache";
    if (p->page_table && !allows(l->page_sizes, p->k->shape[2]))
        return refuse(limited, "%" PRId64 " is not among its page sizes", p->k->shape[2]);
    return check_lengths(limited, p);
}

static const char *query(void *state, const ac_problem *problem, ac_plan *plan) {
    const ac_kernel *inner = &((const ac_limited *)state)->inner;
    const char *refusal = check(state, problem);
    return refusal || !inner->query ? refusal : inner->query(inner->state, problem, plan);
}

static const char *forward(void *state, const ac_problem *problem) {
    const ac_kernel *inner = &((const ac_limited *)state)->inner;
    return inner->forward(inner->state, problem);
}

static const char *backward(void *state, const ac_problem *problem) {
    const ac_kernel *inner = &((const ac_limited *)state)->inner;
    return inner->backward(inner->state, problem);
}

static void finish(void *state) {
    const ac_kernel *inner = &((const ac_limited *)state)->inner;
    if (inner->close)
        inner->close(inner->state);
}

const char *ac_limits_wrap(ac_kernel *table, ac_limited *limited) {
    if (table->limits->size < sizeof(ac_limits))
        return "the size of its limits must be sizeof(ac_limits)";
    *limited = (ac_limited){.inner = *table, .limits = *table->limits};
    const ac_limits *l = &limited->limits;
    bool negative = l->length_multiple < 0;
    for (int n = 0; n < AC_MOST_SIZES; n++)
        negative |= l->head_sizes[n] < 0 || l->page_sizes[n] < 0;
    if (negative)
        return "its limits have a negative size";
    table->state = limited;
    table->close = finish;
    table->query = query;
    table->forward = table->forward ? forward : NULL;
    table->backward = table->backward ? backward : NULL;
    return NULL;
}
