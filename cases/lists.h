/* Masks in a compact form: lists of keys and of blocks, trees and spans. As with fills, the bits
 * of those that are generated never change once released. */
#pragma once

#include "cases/fill.h"
#include "cases/tensors.h"

/* Each makes one element of its tensor. */
double ac_listed_key(const ac_case *c, const ac_fill_point *at);
double ac_listed_block(const ac_case *c, const ac_fill_point *at);
double ac_listed_parent(const ac_case *c, const ac_fill_point *at);
double ac_listed_span(const ac_case *c, const ac_fill_point *at);

/* Refuses a list that has an entry twice, and a parent that does not come before its child. */
bool ac_lists_check(const ac_case *c, const ac_tensors *inputs, GError **error);
