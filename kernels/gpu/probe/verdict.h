/* Compares what a device gave with the models of matrix units, and says which it matches. */
#pragma once

#include "inputs.h"

#include <stdbool.h>
#include <stdio.h>

/* Writes the rest of a line, and for a difference some more. True if a model matches. */
bool verdict_write(FILE *out, const probe_format *format, const probe_tile given[INPUT_TILES],
                   const probe_tile got[INPUT_TILES]);
