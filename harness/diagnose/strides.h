/* Where an element lies in memory, and which element lies at an offset. */
#pragma once

#include "harness/diagnose/scene.h"
#include "harness/exec/storage.h"

/* One tensor, as it was stored and as a kernel took it to be. */
typedef struct {
    ac_shape shape; /* as it is stored */
    ac_placement real, assumed;
} ac_strides;

/* Says what the kernel may have assumed: variants count from 0, and past the last it returns false.
 * `*how` is a new phrase, or NULL if that assumption is right for this tensor. */
bool ac_strides_assume(ac_strides *strides, const ac_scene *scene, ac_tensor_id tensor, int variant,
                       char **how);

/* Changes the index of a stored element under one placement to its index under another. Returns
 * false if no element of the tensor is there. */
bool ac_strides_convert(const ac_strides *strides, const ac_placement *from, const ac_placement *to,
                        ac_shape *at);

/* Between a token's place in its sequence and its stored place. The second returns false for
 * padding. */
void ac_strides_store(const ac_case *c, ac_tensor_id tensor, ac_shape *at);
bool ac_strides_unstore(const ac_scene *scene, ac_tensor_id tensor, ac_shape *at);
