/* How a long task says where it is, since only the commands print. */
#pragma once

#include <stddef.h>

/* `current` names the step after the `done` that are finished. It is NULL when the task ends. */
typedef void ac_progress(size_t done, size_t total, const char *current);
