/* Makes the inputs beyond Q, K, V and dO: masks, biases, slopes, sinks and segments.
 * As with fills, their bits never change once released. */
#pragma once

#include "cases/case.h"
#include "cases/fill.h"

double ac_extra_value(const ac_case *c, const ac_fill_point *at);
