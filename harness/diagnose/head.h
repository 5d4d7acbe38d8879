/* For the model: one query head's operands and logits, as a kernel with a mistake has them. */
#pragma once

#include "harness/diagnose/mistake.h"

typedef struct {
    const ac_mistake *m;
    int64_t b, h, kv_head;
    int64_t length;           /* of the sequence's keys, as the kernel takes it */
    ac_range keys;            /* those that are loaded */
    double *k, *v;            /* on the scene's bench, so there is one head at a time */
    ac_inputs placed, listed; /* with only the masks by position, and with only the others */
    double *list;             /* a row of the second kind, if the case has any */
} ac_head;

/* `number` counts through the batch. `keys` may reach past the last. */
void ac_head_init(ac_head *head, const ac_mistake *m, int64_t number, ac_range keys);
void ac_head_clear(ac_head *head);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_head, ac_head_clear)

#define AC_ALL_KEYS ((ac_range){0, INT64_MAX})

/* Real values of a row of an operand, and one element of any other input; `otherwise` if the
 * case has none. */
void ac_head_load(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double *out);
double ac_head_read(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double otherwise);

/* `token` is a row of the head in the scene's O. */
ac_query ac_head_query(const ac_head *head, int64_t token);

/* Turns a query's products with the loaded keys into logits. It sets the factor of dropout for
 * each, and the softcap's slope if `slopes` is not NULL. */
void ac_head_logits(ac_head *head, const ac_query *q, double *scores, double *drops,
                    double *slopes);
