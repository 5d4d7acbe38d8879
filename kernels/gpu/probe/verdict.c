#include "verdict.h"

#include "unit.h"

enum { TILE_DOTS = PROBE_ROWS * PROBE_COLUMNS, DOTS = (INPUT_TILES - 1) * TILE_DOTS };

typedef struct {
    int tile, i, j;
    int products; /* that are not zero */
    float modelled;
} difference;

typedef struct {
    const matrix_unit *unit;
    int matching;
    difference shortest;
} comparison;

static int wrong_integers(const probe_format *format, const probe_tile *given,
                          const probe_tile *got) {
    int wrong = 0;
    for (int i = 0; i < PROBE_ROWS; i++)
        for (int j = 0; j < PROBE_COLUMNS; j++)
            wrong += got->c[i][j] != given->c[i][j] + inputs_dot(format, given, i, j);
    return wrong;
}

static void compare_tile(const probe_format *format, const probe_tile *given, const probe_tile *got,
                         int tile, comparison *result) {
    float a[PROBE_ROWS * PROBE_DEPTH], b[PROBE_COLUMNS * PROBE_DEPTH], c[TILE_DOTS];
    int products[PROBE_ROWS] = {0};
    for (int n = 0; n < PROBE_ROWS * PROBE_DEPTH; n++) {
        a[n] = probe_element(format, given->a[n / PROBE_DEPTH], n % PROBE_DEPTH);
        products[n / PROBE_DEPTH] += a[n] != 0;
    }
    for (int n = 0; n < PROBE_COLUMNS * PROBE_DEPTH; n++)
        b[n] = probe_element(format, given->b[n / PROBE_DEPTH], n % PROBE_DEPTH);
    memcpy(c, given->c, sizeof c);
    unit_multiply(result->unit, PROBE_ROWS, PROBE_COLUMNS, PROBE_DEPTH,
                  (unit_matrix){a, PROBE_DEPTH, 1}, (unit_matrix){b, 1, PROBE_DEPTH}, c);
    for (int n = 0; n < TILE_DOTS; n++) {
        const int i = n / PROBE_COLUMNS, j = n % PROBE_COLUMNS;
        if (ac_to_bits(c[n]) == ac_to_bits(got->c[i][j]))
            result->matching++;
        else if (products[i] < result->shortest.products)
            result->shortest = (difference){tile, i, j, products[i], c[n]};
    }
}

static comparison compare(const matrix_unit *unit, const probe_format *format,
                          const probe_tile *given, const probe_tile *got) {
    comparison result = {.unit = unit, .shortest.products = PROBE_DEPTH + 1};
    for (int tile = 1; tile < INPUT_TILES; tile++)
        compare_tile(format, &given[tile], &got[tile], tile, &result);
    return result;
}

static void write_difference(FILE *out, const probe_format *format, const probe_tile *given,
                             const probe_tile *got, const comparison *nearest) {
    const difference *d = &nearest->shortest;
    const probe_tile *tile = &given[d->tile];
    fprintf(out, "  the device gives %a and %s gives %a for c = %a, plus\n",
            got[d->tile].c[d->i][d->j], nearest->unit->gpu, d->modelled, tile->c[d->i][d->j]);
    for (int k = 0; k < PROBE_DEPTH; k++) {
        const float a = probe_element(format, tile->a[d->i], k);
        if (a != 0)
            fprintf(out, "    k = %d: %a * %a\n", k, a, probe_element(format, tile->b[d->j], k));
    }
    if (!d->products)
        fputs("    products that are all zero\n", out);
}

bool verdict_write(FILE *out, const probe_format *format, const probe_tile given[INPUT_TILES],
                   const probe_tile got[INPUT_TILES]) {
    const int wrong = wrong_integers(format, given, got);
    if (wrong) {
        fprintf(out,
                "the probe itself is wrong for this device: %d of %d sums of small integers are "
                "wrong, so no model was compared\n",
                wrong, TILE_DOTS);
        return false;
    }
    comparison nearest = {0};
    int matches = 0;
    for (const matrix_unit *unit = matrix_units; unit->gpu; unit++) {
        if (strcmp(unit->operands, format->name) != 0)
            continue;
        const comparison result = compare(unit, format, given, got);
        if (result.matching == DOTS)
            fprintf(out, "%s %s", matches++ ? " and" : "matches", unit->gpu);
        if (!nearest.unit || result.matching > nearest.matching)
            nearest = result;
    }
    if (matches) {
        fprintf(out, " on all %d dot products\n", DOTS);
    } else if (nearest.unit) {
        fprintf(out, "matches no model; the nearest is %s, on %d of %d dot products\n",
                nearest.unit->gpu, nearest.matching, DOTS);
        write_difference(out, format, given, got, &nearest);
    } else {
        fputs("there is no model of this format\n", out);
    }
    return matches > 0;
}
