/* Which of kernel.h's corners a case is in: those that many kernels leave undefined. */
#pragma once

#include "cases/inputs.h"

/* AC_CORNER bits. Of the inputs, it needs only the masks, the segments and the bias. */
uint32_t ac_corners_of(const ac_inputs *inputs);

/* The same for a case, whose masks it makes. */
uint32_t ac_corners_of_case(const ac_case *c);
