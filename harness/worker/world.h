/* Under the launcher of another MPI, each rank takes itself for the only one, and a correct kernel
 * computes wrong numbers. This notices that before any case is run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* False, with a message, if this is a rank in which MPI has started with another count of ranks.
 * It knows Open MPI, MPICH and the standard ABI, and is linked to none of them. */
bool ac_world_is_whole(char *message, size_t size);
