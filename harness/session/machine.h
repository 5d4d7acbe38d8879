/* What a run ran on, as the system itself tells it. */
#pragma once

#include "reports/record.h"

/* A new object: the system, the processor, any accelerators and their drivers, and the libraries
 * that the reference rests on. */
json_t *ac_machine_record(void);
