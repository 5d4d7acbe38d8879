/* A per-rank kernel, to copy when yours does its own communication. Each rank gathers all of K and
 * V with their positions, and attends from its own queries; dK and dV are then reduce-scattered.
 *
 *     mpicc -O2 -shared -fPIC -I "$(attncheck --include-dir)" example_mpi.c -o mine.so -lm
 *     attncheck run --kernel ./mine.so --suite sharded
 */
#include <attncheck/kernel.h>
#include <mpi.h>
#include <stdlib.h>

/* One KV head of one sequence, from all ranks. Each key is its position, its K and its V. */
typedef struct {
    MPI_Comm context;
    int64_t b, kv, count, width;
    float *keys, *gradients, *row;
} head;

static void gather(const ac_problem *p, const head *all) {
    const int64_t place = p->mesh->rank % (p->mesh->ring * p->mesh->ulysses);
    for (int64_t j = 0; j < p->skv; j++) {
        float *key = all->keys + (place * p->skv + j) * all->width;
        key[0] = (float)ac_load_int(p->kv_positions, all->b, 0, j, 0);
        for (int64_t e = 0; e < p->d; e++)
            key[1 + e] = ac_load(p->k, all->b, all->kv, j, e);
        for (int64_t e = 0; e < p->dv; e++)
            key[1 + p->d + e] = ac_load(p->v, all->b, all->kv, j, e);
    }
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, all->keys, (int)(p->skv * all->width), MPI_FLOAT,
                  all->context);
}

static float dot(const ac_tensor *t, int64_t b, int64_t h, int64_t i, const float *x) {
    float sum = 0;
    for (int64_t e = 0; e < t->shape[3]; e++)
        sum += ac_load(t, b, h, i, e) * x[e];
    return sum;
}

static float score(const ac_problem *p, int64_t b, int64_t h, int64_t i, const float *key) {
    const int64_t diagonal = p->diagonals ? ac_load_int(p->diagonals, b, 0, 0, 0) : p->diagonal;
    const int64_t ahead = (int64_t)key[0] - ac_load_int(p->q_positions, b, 0, i, 0) - diagonal;
    const int masked = key[0] < 0 || (p->causal && ahead > 0) ||
                       (p->window_left >= 0 && -ahead > p->window_left) ||
                       (p->window_right >= 0 && ahead > p->window_right);
    return masked ? -INFINITY : (float)p->scale * dot(p->q, b, h, i, key + 1);
}

static void forward_row(const ac_problem *p, const head *all, int64_t h, int64_t i) {
    const float *end = all->keys + all->count * all->width;
    float top = -INFINITY, total = 0;
    for (const float *key = all->keys; key < end; key += all->width)
        top = fmaxf(top, score(p, all->b, h, i, key));
    for (const float *key = all->keys; top > -INFINITY && key < end; key += all->width) {
        const float s = score(p, all->b, h, i, key), weight = expf(s - top);
        total += weight;
        for (int64_t e = 0; s > -INFINITY && e < p->dv; e++)
            all->row[e] += weight * key[1 + p->d + e];
    }
    for (int64_t e = 0; e < p->dv; e++)
        ac_store(p->o, all->b, h, i, e, total > 0 ? all->row[e] / total : 0);
    ac_store(p->lse, all->b, h, i, 0, top + logf(total));
}

static void backward_row(const ac_problem *p, const head *all, int64_t h, int64_t i) {
    const int64_t b = all->b;
    float delta = 0;
    for (int64_t e = 0; e < p->dv; e++)
        delta += ac_load(p->dout, b, h, i, e) * ac_load(p->o, b, h, i, e);
    for (int64_t at = 0; at < all->count * all->width; at += all->width) {
        const float *key = all->keys + at, s = score(p, b, h, i, key);
        if (s == -INFINITY)
            continue;
        const float weight = expf(s - ac_load(p->lse, b, h, i, 0));
        const float ds = (float)p->scale * weight * (dot(p->dout, b, h, i, key + 1 + p->d) - delta);
        for (int64_t e = 0; e < p->d; e++) {
            all->row[e] += ds * key[1 + e];
            all->gradients[at + 1 + e] += ds * ac_load(p->q, b, h, i, e);
        }
        for (int64_t e = 0; e < p->dv; e++)
            all->gradients[at + 1 + p->d + e] += weight * ac_load(p->dout, b, h, i, e);
    }
    for (int64_t e = 0; e < p->d; e++)
        ac_store(p->dq, b, h, i, e, all->row[e]);
}

static void scatter(const ac_problem *p, const head *all) {
    MPI_Reduce_scatter_block(MPI_IN_PLACE, all->gradients, (int)(p->skv * all->width), MPI_FLOAT,
                             MPI_SUM, all->context);
    for (int64_t j = 0; j < p->skv; j++) {
        const float *gradient = all->gradients + j * all->width + 1;
        for (int64_t e = 0; e < p->d; e++)
            ac_store(p->dk, all->b, all->kv, j, e, gradient[e]);
        for (int64_t e = 0; e < p->dv; e++)
            ac_store(p->dvalue, all->b, all->kv, j, e, gradient[p->d + e]);
    }
}

static void run(const ac_problem *p, int backward) {
    const int ranks = p->mesh->ring * p->mesh->ulysses;
    const int64_t group = p->hq / p->hkv;
    head all = {.count = ranks * p->skv, .width = 1 + p->d + p->dv, .keys = p->workspace};
    all.gradients = all.keys + all.count * all.width;
    all.row = all.gradients + all.count * all.width;
    MPI_Comm_split(MPI_COMM_WORLD, p->mesh->rank / ranks, p->mesh->rank, &all.context);
    for (all.b = 0; all.b < p->b; all.b++) {
        const int64_t queries = p->q_lengths ? ac_load_int(p->q_lengths, all.b, 0, 0, 0) : p->sq;
        for (all.kv = 0; all.kv < p->hkv; all.kv++) {
            gather(p, &all);
            memset(all.gradients, 0, (size_t)(all.count * all.width) * sizeof(float));
            for (int64_t n = 0; n < group * queries; n++) {
                memset(all.row, 0, (size_t)all.width * sizeof(float));
                (backward ? backward_row : forward_row)(p, &all, all.kv * group + n / queries,
                                                        n % queries);
            }
            if (backward)
                scatter(p, &all);
        }
    }
    MPI_Comm_free(&all.context);
}

static const char *forward(void *state, const ac_problem *p) {
    (void)state;
    run(p, 0);
    return NULL;
}

static const char *backward(void *state, const ac_problem *p) {
    (void)state;
    run(p, 1);
    return NULL;
}

static const char *query(void *state, const ac_problem *p, ac_plan *plan) {
    (void)state;
    const int64_t keys = p->skv * p->mesh->ring * p->mesh->ulysses;
    plan->workspace_bytes = (size_t)((2 * keys + 1) * (1 + p->d + p->dv)) * sizeof(float);
    plan->forward_class = plan->backward_class = AC_CLASS_EXACT;
    return p->mesh->replicated_kv ? "KV must be sharded" : NULL;
}

static const char *start(ac_kernel *self) {
    (void)self;
    return MPI_Init(NULL, NULL) == MPI_SUCCESS ? NULL : "MPI did not start";
}

static void finish(void *state) {
    (void)state;
    MPI_Finalize();
}

const ac_kernel *attncheck_kernel(void) {
    static const ac_kernel kernel = {
        .size = sizeof kernel,
        .name = "example-mpi",
        .version = "1",
        .device = "CPU",
        /* Lengths that the ranks do not divide need LENGTHS. */
        .features = AC_FEATURE_PER_RANK | AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW |
                    AC_FEATURE_DIAGONAL | AC_FEATURE_GQA | AC_FEATURE_DV | AC_FEATURE_STRIDES |
                    AC_FEATURE_LENGTHS,
        .lse_base = AC_LSE_NATURAL,
        .empty_lse = -INFINITY,
        .open = start,
        .close = finish,
        .query = query,
        .forward = forward,
        .backward = backward,
    };
    return &kernel;
}
