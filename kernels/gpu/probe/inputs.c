#include "inputs.h"

#include <stdbool.h>

/* Exponents, of which a format takes the nearest that it has. */
typedef struct {
    int least, most;
} range;

typedef enum {
    C_ZERO,
    C_INTEGER,
    C_RANDOM,
    C_CANCELS, /* minus the dot product, so that what is left is what the unit lost */
} accumulator;

typedef struct {
    range a, b;
    accumulator c;
    range c_range;
    bool twins;       /* some large products cancel each other exactly */
    bool subnormal_a; /* A's exponents count from the format's least normal one */
} recipe;

/* Nothing overflows, and nothing is infinite or NaN. */
static const recipe recipes[INPUT_TILES] = {
    {.a = {1, 2}, .b = {1, 2}, .c = C_INTEGER},
    {.a = {-1, 1}, .b = {-1, 1}, .c = C_ZERO},
    {.a = {-4, 4}, .b = {-4, 4}, .c = C_RANDOM, .c_range = {-4, 8}},
    {.a = {-14, 14}, .b = {-14, 14}, .c = C_RANDOM, .c_range = {-20, 24}},
    {.a = {-9, 7}, .b = {-9, 7}, .c = C_CANCELS},
    {.a = {-9, -1}, .b = {-9, -1}, .c = C_RANDOM, .c_range = {-20, 0}, .twins = true},
    /* The accumulator pushes the products off the end of the adder. */
    {.a = {-2, 2}, .b = {-2, 2}, .c = C_RANDOM, .c_range = {8, 30}},
    {.a = {-3, 1}, .b = {0, 7}, .c = C_ZERO, .subnormal_a = true},
    /* Products and sums near fp32's subnormals, if the format reaches them. */
    {.a = {-76, -60}, .b = {-76, -60}, .c = C_RANDOM, .c_range = {-132, -122}},
};

/* The upper half of a linear congruential generator, with Knuth's constants. */
static uint32_t draw(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 32);
}

static int draw_in(uint64_t *state, range r) {
    return r.least + (int)(draw(state) % (uint32_t)(r.most - r.least + 1));
}

static uint32_t sign_bit(const probe_format *format) {
    return UINT32_C(1) << (8 * format->bytes - 1);
}

/* The bits of a number that is finite and not zero. An integer has one bit of fraction. */
static uint32_t draw_number(uint64_t *state, const probe_format *format, range r, bool integer) {
    const int width = format->fraction_bits, highest = (int)(sign_bit(format) >> width) - 2;
    const int field = draw_in(state, r) + format->bias;
    const uint32_t one = UINT32_C(1) << width;
    const uint32_t fraction = draw(state) & (integer ? one / 2 : one - 1);
    const uint32_t sign = draw(state) & sign_bit(format);
    if (field > 0)
        return sign | (uint32_t)(field < highest ? field : highest) << width | fraction;
    return sign | (one | fraction) >> (1 - field < width ? 1 - field : width);
}

static void pack(const probe_format *format, const uint32_t *numbers, uint32_t *words) {
    for (int k = 0; k < PROBE_DEPTH; k++)
        words[k * format->bytes / 4] |= numbers[k] << k * format->bytes % 4 * 8;
}

/* Twins are 1, 2, 4 and 8 apart, so that some share a unit's block and some do not. */
static const int twins[][2] = {{0, 1}, {9, 11}, {16, 20}, {23, 31}};
static const range twin_range = {3, 7};

enum { TWINS = sizeof twins / sizeof *twins };

/* Some rows are mostly zeros, and give a difference that is short enough to work through. */
static void make_row(uint64_t *state, const probe_format *format, const recipe *r, int i,
                     uint32_t *words) {
    const int shift = r->subnormal_a ? 1 - format->bias : 0;
    const range exponents = {r->a.least + shift, r->a.most + shift};
    const uint32_t one_in = i % 4 || r->c == C_INTEGER ? 1 : 8;
    uint32_t numbers[PROBE_DEPTH] = {0};
    for (int k = 0; k < PROBE_DEPTH; k++)
        if (draw(state) % one_in == 0)
            numbers[k] = draw_number(state, format, exponents, r->c == C_INTEGER);
    if (r->twins) {
        const int *twin = twins[draw(state) % TWINS];
        numbers[twin[0]] = draw_number(state, format, twin_range, false);
        numbers[twin[1]] = numbers[twin[0]] ^ sign_bit(format);
    }
    pack(format, numbers, words);
}

static void make_column(uint64_t *state, const probe_format *format, const recipe *r,
                        uint32_t *words) {
    uint32_t numbers[PROBE_DEPTH];
    for (int k = 0; k < PROBE_DEPTH; k++)
        numbers[k] = draw_number(state, format, r->b, r->c == C_INTEGER);
    for (int n = 0; r->twins && n < TWINS; n++)
        numbers[twins[n][0]] = numbers[twins[n][1]] = draw_number(state, format, twin_range, false);
    pack(format, numbers, words);
}

static double as_read(const probe_format *format, const uint32_t *words, int k) {
    const uint32_t bits = ac_to_bits(probe_element(format, words, k));
    return ac_from_bits(bits >> format->ignored_bits << format->ignored_bits);
}

double inputs_dot(const probe_format *format, const probe_tile *tile, int i, int j) {
    double sum = 0;
    for (int k = 0; k < PROBE_DEPTH; k++)
        sum += as_read(format, tile->a[i], k) * as_read(format, tile->b[j], k);
    return sum;
}

static void make_tile(uint64_t *state, const probe_format *format, const recipe *r,
                      probe_tile *tile) {
    memset(tile, 0, sizeof *tile);
    for (int j = 0; j < PROBE_COLUMNS; j++)
        make_column(state, format, r, tile->b[j]);
    for (int i = 0; i < PROBE_ROWS; i++) {
        make_row(state, format, r, i, tile->a[i]);
        for (int j = 0; j < PROBE_COLUMNS; j++) {
            float *c = &tile->c[i][j];
            if (r->c == C_INTEGER)
                *c = (float)draw_in(state, (range){-99, 99});
            else if (r->c == C_RANDOM)
                *c =
                    ac_from_bits(draw_number(state, &probe_formats[PROBE_FP32], r->c_range, false));
            else if (r->c == C_CANCELS)
                *c = (float)(0 - inputs_dot(format, tile, i, j));
        }
    }
}

void inputs_make(const probe_format *format, probe_tile tiles[INPUT_TILES]) {
    uint64_t state = 1;
    for (int n = 0; n < INPUT_TILES; n++)
        make_tile(&state, format, &recipes[n], &tiles[n]);
}
