/* A plugin that computes nothing, and writes down what it is shown: one line of JSON for each
 * problem, in shown-RANK.jsonl. It declares the bits of --opt features=N. With --opt refuse=1 it
 * only returns an error, which gets a case's record without the cost of its golden. */
#include <attncheck/kernel.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void put_numbers(FILE *file, const char *name, const int64_t *numbers, int count) {
    fprintf(file, "\"%s\": [", name);
    for (int n = 0; n < count; n++)
        fprintf(file, "%s%" PRId64, n ? ", " : "", numbers[n]);
    fputs("], ", file);
}

#define PUT_NUMBERS(file, name, ...)                  \
    put_numbers(file, name, (int64_t[]){__VA_ARGS__}, \
                (int)(sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t)))

/* The values of a table of integers are part of the layout: they say where the tokens are. */
static void put_values(FILE *file, const ac_tensor *t) {
    const int64_t rows = t->shape[2], width = t->shape[3];
    fputs("\"values\": [", file);
    for (int64_t n = 0; t->dtype == AC_INT32 && n < t->shape[0] * rows * width; n++)
        fprintf(file, "%s%" PRId32, n ? ", " : "",
                ac_load_int(t, n / width / rows, 0, n / width % rows, n % width));
    fputs("], ", file);
}

static void put_tensor(FILE *file, const char *name, const ac_tensor *t) {
    if (!t)
        return;
    fprintf(file, ", \"%s\": {", name);
    put_numbers(file, "shape", t->shape, 4);
    put_numbers(file, "strides", t->strides, 4);
    put_values(file, t);
    fprintf(file, "\"dtype\": %d, \"address\": %" PRIuPTR "}", (int)t->dtype, (uintptr_t)t->data);
}

#define TENSOR(name) \
    { #name, p->name }

static void put_problem(FILE *file, const ac_problem *p) {
    const struct {
        const char *name;
        const ac_tensor *tensor;
    } fields[] = {
        TENSOR(q),
        TENSOR(k),
        TENSOR(v),
        TENSOR(o),
        TENSOR(lse),
        TENSOR(dout),
        TENSOR(dq),
        TENSOR(dk),
        TENSOR(dvalue),
        TENSOR(q_lengths),
        TENSOR(kv_lengths),
        TENSOR(diagonals),
        TENSOR(q_starts),
        TENSOR(kv_starts),
        TENSOR(page_table),
        TENSOR(q_segments),
        TENSOR(kv_segments),
        TENSOR(mask),
        TENSOR(bias),
        TENSOR(prebias),
        TENSOR(dbias),
        TENSOR(dprebias),
        TENSOR(slopes),
        TENSOR(sink),
        TENSOR(dsink),
        TENSOR(keep),
        TENSOR(q_descale),
        TENSOR(k_descale),
        TENSOR(v_descale),
        TENSOR(q_positions),
        TENSOR(kv_positions),
    };
    const ac_mesh *m = p->mesh;
    fputc('{', file);
    PUT_NUMBERS(file, "sizes", p->b, p->hq, p->hkv, p->sq, p->skv, p->d, p->dv);
    PUT_NUMBERS(file, "band", p->causal, p->diagonal, p->window_left, p->window_right, p->chunk);
    if (m)
        PUT_NUMBERS(file, "mesh", m->rank, m->dp, m->tp, m->ring, m->ulysses, m->order, m->stripe,
                    m->replicated_kv, m->sq, m->skv);
    fprintf(file, "\"features\": %" PRIu64, p->features);
    for (size_t n = 0; n < sizeof fields / sizeof *fields; n++)
        put_tensor(file, fields[n].name, fields[n].tensor);
    fputs("}\n", file);
}

/* Only in a problem's last pass do all of its tensors have their addresses. */
static const char *last_pass(void *state, const ac_problem *p) {
    (void)state;
    char path[32];
    snprintf(path, sizeof path, "shown-%" PRId32 ".jsonl", p->mesh ? p->mesh->rank : 0);
    FILE *file = fopen(path, "a");
    if (!file)
        return "cannot open its file";
    put_problem(file, p);
    return fclose(file) ? "cannot write its file" : NULL;
}

static const char *forward(void *state, const ac_problem *p) {
    return p->grad ? NULL : last_pass(state, p);
}

static const char *refuse(void *state, const ac_problem *p) {
    (void)state;
    (void)p;
    return "refused";
}

static const char *configure(ac_kernel *self, const ac_option *option) {
    if (strcmp(option->key, "features") == 0)
        self->features = strtoull(option->value, NULL, 0);
    else if (strcmp(option->key, "refuse") == 0)
        self->forward = refuse;
    else
        return "there is no such option";
    return NULL;
}

const ac_kernel *attncheck_kernel(void) {
    static const ac_kernel kernel = {
        .size = sizeof kernel,
        .name = "witness",
        .configure = configure,
        .forward = forward,
        .backward = last_pass,
        .recovers = 1,
    };
    return &kernel;
}
