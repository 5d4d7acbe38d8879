/* The probe's inputs: the same on every run, and made to tell matrix units apart. */
#pragma once

#include "probe.h"

/* The first tile has small integers, which any unit sums exactly. */
enum { INPUT_TILES = 9 };

void inputs_make(const probe_format *format, probe_tile tiles[INPUT_TILES]);

/* a[i] . b[j], in float64. */
double inputs_dot(const probe_format *format, const probe_tile *tile, int i, int j);
