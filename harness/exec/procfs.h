/* What Linux's /proc says of other processes. */
#pragma once

#include <glib.h>

/* The processor time that the processes of a session have used, with that of their dead children.
 */
double ac_procfs_session_seconds(GPid session);

/* The ids of the calling thread's children, as text. The caller frees the list. */
GStrv ac_procfs_children(void);
