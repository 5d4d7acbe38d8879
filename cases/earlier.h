/* The call that comes before a case with the key `changed`. It has the same shapes, and differs in
 * just what that key names. A kernel that keeps something of it gets the second call wrong. */
#pragma once

#include "cases/inputs.h"

/* Why there can be no such call, or NULL. */
const char *ac_earlier_obstacle(const ac_case *c);

ac_case ac_earlier_case(const ac_case *c);

void ac_earlier_inputs(ac_inputs *earlier, const ac_inputs *inputs);
