/* Where one tensor's errors lie. It decides nothing: it is for the reader of a failure. */
#pragma once

#include "base/shape.h"
#include "reports/record.h"

enum { AC_HEAT_MAP_BANDS = 16, AC_HEAT_MAP_COLUMNS = 64, AC_HEAT_MAP_WORST = 5, AC_LEVELS = 10 };

typedef struct {
    size_t at;
    double z, got, expected, sigma; /* z is NaN for an element that is not finite */
} ac_element;

/* It starts as zeros. */
typedef struct {
    /* For each cell of heads by positions, 1 + the highest level in it. Level 0 is |z| under 1/2;
     * the next start at 1/2, 1, 2, 4, 8, 32, 256 and 4096; and the last is for the non-finite. */
    uint8_t cells[AC_HEAT_MAP_BANDS][AC_HEAT_MAP_COLUMNS];
    int64_t histogram[AC_LEVELS];
    ac_element worst[AC_HEAT_MAP_WORST]; /* the worst first; of equals, the first that was seen */
    int worst_count;
    /* Of the elements over the limit: the rows that have any, and their least and greatest indices.
     */
    int64_t bad_rows, last_bad_row;
    ac_shape low, high;
} ac_heat_map;

/* Adds a row, or a stretch of one, that begins at element `first`. */
void ac_heat_map_add(ac_heat_map *p, ac_shape shape, size_t first, const double *z, int64_t count);

bool ac_heat_map_wants(const ac_heat_map *p, double z);
/* It wants no element whose |z| is under this. */
double ac_heat_map_threshold(const ac_heat_map *p);
void ac_heat_map_add_worst(ac_heat_map *p, const ac_element *element);

/* A phrase for where the elements over the limit are, which the caller frees; NULL if there are
 * none. `tokens` names the third axis. */
char *ac_heat_map_where(const ac_heat_map *p, ac_shape shape, const char *tokens);

/* The cells and the histogram, as docs/files.md describes them. */
json_t *ac_heat_map_record(const ac_heat_map *p, ac_shape shape);
