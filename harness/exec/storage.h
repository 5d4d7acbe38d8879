/* Where a case's tokens lie for a kernel: packed, paged or padded, and with what strides. */
#pragma once

#include "cases/tensors.h"

/* The shape that a kernel sees. */
ac_shape ac_storage_shape(const ac_case *c, ac_tensor_id tensor);

/* The row of that shape, counted densely, which holds token s of head h of sequence b. */
int64_t ac_storage_row(const ac_case *c, ac_tensor_id tensor, ac_shape stored, int64_t b, int64_t h,
                       int64_t s);

/* The row at which packed sequence b begins. Sequence c->b begins past the end. */
int64_t ac_storage_start(const ac_case *c, ac_tensor_id tensor, int64_t b);

/* The page that holds block `block` of sequence b. */
int64_t ac_storage_page(const ac_case *c, int64_t b, int64_t block);
int64_t ac_storage_blocks(const ac_case *c);

typedef struct {
    int64_t strides[4];
    ac_tensor_id owner; /* whose buffer it is in: its own, or an earlier tensor's */
    int64_t offset;
} ac_placement;

/* `any_strides` is whether the kernel takes them, which layout=any makes use of. */
ac_placement ac_storage_place(const ac_case *c, ac_tensor_id tensor, bool any_strides);
