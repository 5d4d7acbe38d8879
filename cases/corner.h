/* The names of kernel.h's corners, which many kernels leave undefined. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    uint32_t bit;
    const char *name, *description;
} ac_corner;

/* It ends with a NULL name. */
extern const ac_corner ac_corners[];

/* Adds the bits of names that have commas between them. */
bool ac_corners_parse(const char *names, uint32_t *bits, GError **error);
