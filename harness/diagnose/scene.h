/* A failure, laid out for diagnosis: its inputs, what the kernel gave, and the truth. */
#pragma once

#include "harness/diagnose/nouns.h"
#include "harness/judge/verdict.h"
#include "reference/exact/tile.h"

/* What the accounts of one scene share, and change. */
typedef struct {
    double work; /* what is left of a limit, in multiply-adds */
    /* The real values of one head of K, and of V, with room for keys past the end. `altered` is for
     * what a mistake makes of them. */
    struct {
        int64_t head;
        double *plain, *altered;
    } keys[2];
} ac_bench;

enum { AC_SPARE_KEYS = 1024 };

typedef struct {
    ac_inputs inputs; /* with every tensor held, and the kernel's own dropout mask */
    const ac_verdict *verdict;
    gint64 deadline;  /* if set, no mistake is tried after it */
    double looseness; /* the least slack of any mistake */
    bool any_strides; /* whether the kernel takes them, which decides how tensors were stored */

    /* Outputs have the shapes of `view`. In a sampled case that has fewer queries, and `queries`
     * says which each of them is. */
    ac_case view;
    int64_t *queries;
    ac_tensors got;
    ac_truth truth; /* an element that is not judged has an infinite sigma */

    /* By tensor id. */
    ac_gate failed[AC_TENSOR_COUNT];
    bool *zero[AC_TENSOR_COUNT]; /* for each head, whether the kernel gave only zeros */
    bool *bad[AC_TENSOR_COUNT];  /* for each row, whether an element of it fails */
    /* The row that says the most. It is `telling` if it has errors that are neither NaN nor a row
     * of zeros, which too many mistakes would give. */
    int64_t worst[AC_TENSOR_COUNT];
    bool telling[AC_TENSOR_COUNT];

    int64_t lost_nans;    /* elements that are finite, though a NaN in an input should reach them */
    bool is_cut;          /* the case is too large, and only its worst head is here */
    char *part;           /* sentences on what is left out, if anything is */
    int64_t *page_owners; /* for each page, b * skv + its first key; or -1 */
    ac_bench *bench;
    ac_tensors own;
} ac_scene;

/* The outputs are those that the verdict judged. If the case is too large, and so is its worst
 * head, no tensor of the scene has failed. Clear it whether or not this succeeds. */
bool ac_scene_init(ac_scene *scene, const ac_verdict *verdict, ac_cache *cache,
                   const ac_inputs *inputs, const ac_tensors *outputs, GError **error);
void ac_scene_clear(ac_scene *scene);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_scene, ac_scene_clear)

/* Sets the work that is left to a share of the limit. */
void ac_scene_renew(const ac_scene *scene, double share);

static inline ac_shape ac_scene_shape(const ac_scene *scene, ac_tensor_id tensor) {
    return ac_tensor_shape(&scene->view, tensor);
}

static inline ac_range ac_scene_all_rows(const ac_scene *scene, ac_tensor_id tensor) {
    return (ac_range){0, ac_shape_rows(ac_scene_shape(scene, tensor))};
}

/* Where an element lies in a dense tensor that broadcasts its first three axes. */
static inline int64_t ac_offset_of(ac_shape shape, ac_shape at) {
    return ac_shape_broadcast_row(shape, at.n[0], at.n[1], at.n[2]) + at.n[3];
}

/* Stops judging the last channels of an output, if they are zero or NaN in every row that fails.
 * Returns the first of them; or 0. */
int64_t ac_scene_set_aside(ac_scene *scene, ac_tensor_id tensor);

/* Widens each sigma, if some error is far larger than that makes it. Returns whether it did. */
bool ac_scene_loosen(ac_scene *scene, ac_tensor_set tensors);

/* Whether a row of an output is judged, as padding is not. */
bool ac_scene_judges(const ac_scene *scene, ac_tensor_id tensor, int64_t row);

/* Whether the kernel gave zeros for a row of O or dQ, or for the whole head of a row of another
 * gradient; or marked a row of LSE as empty. */
bool ac_scene_is_blank(const ac_scene *scene, ac_tensor_id tensor, int64_t row);
