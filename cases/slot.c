#include "cases/slot.h"

typedef enum { ONE, B, HQ, HKV, SQ, SKV, D, DV } extent;

static const struct {
    const char *name;
    ac_pass pass;
    extent axes[4];
} slots[AC_SLOT_COUNT] = {
    [AC_Q] = {"q", AC_FORWARD, {B, HQ, SQ, D}},
    [AC_K] = {"k", AC_FORWARD, {B, HKV, SKV, D}},
    [AC_V] = {"v", AC_FORWARD, {B, HKV, SKV, DV}},
    [AC_DO] = {"do", AC_BACKWARD, {B, HQ, SQ, DV}},
    [AC_O] = {"o", AC_FORWARD, {B, HQ, SQ, DV}},
    [AC_LSE] = {"lse", AC_FORWARD, {B, HQ, SQ, ONE}},
    [AC_DQ] = {"dq", AC_BACKWARD, {B, HQ, SQ, D}},
    [AC_DK] = {"dk", AC_BACKWARD, {B, HKV, SKV, D}},
    [AC_DV] = {"dv", AC_BACKWARD, {B, HKV, SKV, DV}},
};

const char *ac_slot_name(ac_slot slot) {
    return slots[slot].name;
}

ac_pass ac_slot_pass(ac_slot slot) {
    return slots[slot].pass;
}

bool ac_slot_present(const ac_case *c, ac_slot slot) {
    return slots[slot].pass == AC_FORWARD || c->grad;
}

ac_shape ac_slot_shape(const ac_case *c, ac_slot slot) {
    const int64_t sizes[] = {1, c->b, c->hq, c->hkv, c->sq, c->skv, c->d, c->dv};
    const extent *axes = slots[slot].axes;
    return (ac_shape){{sizes[axes[0]], sizes[axes[1]], sizes[axes[2]], sizes[axes[3]]}};
}

int ac_slot_rank(ac_slot slot) {
    return slots[slot].axes[3] == ONE ? 3 : 4;
}

size_t ac_slot_count(const ac_case *c, ac_slot slot) {
    return ac_shape_count(ac_slot_shape(c, slot));
}

const char *ac_slot_axis(ac_slot slot, int axis) {
    static const char *const names[] = {"1", "b", "hq", "hkv", "sq", "skv", "d", "dv"};
    return names[slots[slot].axes[axis]];
}

ac_dtype ac_slot_dtype(const ac_case *c, ac_slot slot) {
    return slot == AC_LSE ? AC_FP32 : (ac_dtype)c->dtype;
}

void ac_tensors_clear(ac_tensors *tensors) {
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++)
        g_clear_pointer(&tensors->at[slot], g_free);
}
