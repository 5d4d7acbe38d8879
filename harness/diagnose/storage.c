/* Mistakes in finding an operand in memory: its strides, pages and packed offsets. */
#include "cases/earlier.h"
#include "cases/scaling.h"
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/strides.h"

#define KEYS_AND_VALUES (AC_SET(AC_K) | AC_SET(AC_V))

static void try_reading(ac_search *s, const ac_mistake *m, const char *how) {
    ac_search_try(s, m, ac_tensors_say(&s->scene->view, m->misread, "%s", how), NULL);
}

/* The data are an ac_strides for each operand. */
static void gather(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double *row) {
    const ac_case *c = &m->seen.c;
    const ac_strides *x = (const ac_strides *)m->data + tensor;
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const ac_row_scaling scaling =
        ac_scaling_of_row(c, &m->seen.tensors, tensor,
                          ac_shape_broadcast_row(shape, at.n[0], at.n[1], at.n[2]) / shape.n[3]);
    const bool by_rows = x->real.strides[3] == 1 && x->assumed.strides[3] == 1;
    ac_strides_store(c, tensor, &at);
    ac_shape from = {{0}};
    bool found = false;
    for (int64_t e = 0; e < shape.n[3]; e++) {
        if (!e || !by_rows || (found && ++from.n[3] == shape.n[3])) {
            from = (ac_shape){{at.n[0], at.n[1], at.n[2], e}};
            found = ac_strides_convert(x, &x->assumed, &x->real, &from) &&
                    ac_strides_unstore(m->scene, tensor, &from);
        }
        row[e] = found && !scaling.scale
                     ? (m->seen.tensors.at[tensor][ac_offset_of(shape, from)] - scaling.head_zero) *
                           scaling.descale
                     : NAN;
    }
}

static void try_strides(ac_search *s, ac_tensor_set tensors) {
    ac_strides strides[AC_DO + 1];
    ac_mistake m = ac_mistake_none(s->scene);
    m.alter = gather;
    m.data = strides;
    for (bool more = true; more; m.variant++) {
        g_autofree char *how = NULL;
        m.misread = 0;
        AC_FOR_SET (tensor, tensors) {
            g_autofree char *own = NULL;
            more = ac_strides_assume(&strides[tensor], s->scene, tensor, m.variant, &own);
            m.misread |= own ? AC_SET(tensor) : 0;
            how = own && !how ? g_strconcat("read ", own, NULL) : how;
        }
        if (how && (m.misread == tensors || m.misread & (m.misread - 1)))
            try_reading(s, &m, how);
    }
}

enum {
    NO_TABLE,
    IN_ORDER,
    FIRST_PAGE,
    NEXT_ENTRY,
    EARLIER_TABLE,
    PER_TILE,
    END_TO_END,
    FROM_PADDED,
    FROM_OTHER,
    FROM_ZERO
};

static void misplace(const ac_mistake *m, ac_tensor_id tensor, ac_shape *at) {
    const ac_case *c = &m->seen.c;
    const int64_t b = at->n[0], token = at->n[2];
    if (m->variant < END_TO_END) {
        const int64_t block = token / c->page, start = ac_round_down(token, m->tile) / c->page;
        const int64_t pages[] = {
            [NO_TABLE] = b * ac_storage_blocks(c) + block,
            [IN_ORDER] = ac_storage_page(c, b, 0) + block,
            [FIRST_PAGE] = ac_storage_page(c, b, 0),
            [NEXT_ENTRY] = ac_storage_page(c, b, block + 1),
            [EARLIER_TABLE] = ac_storage_page(m->data, b, block),
            [PER_TILE] = ac_storage_page(c, b, start) + block - start,
        };
        *at = (ac_shape){{pages[m->variant], at->n[1], token % c->page}};
    } else {
        ac_case other = *c;
        other.batching = AC_PACKED;
        const int64_t starts[] = {
            [FROM_PADDED] = b * ac_tensor_shape(c, tensor).n[2],
            [END_TO_END] = ac_storage_start(&other, tensor, b),
            [FROM_OTHER] =
                ac_storage_start(c, ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? AC_Q : AC_K, b),
            [FROM_ZERO] = 0,
        };
        *at = (ac_shape){{0, at->n[1], starts[m->variant] + token}};
    }
    const ac_shape stored = ac_storage_shape(c, tensor);
    const bool inside = at->n[0] < stored.n[0] && at->n[2] < stored.n[2];
    if (!inside || !ac_strides_unstore(m->scene, tensor, at))
        at->n[0] = inside ? -1 : c->b;
}

static void try_offsets(ac_search *s, ac_tensor_set tensors) {
    static const char *const hows[] = {
        [NO_TABLE] = "read without the page table, as if each sequence's pages lay in order",
        [IN_ORDER] =
            "read as if a sequence's pages followed its first, without the rest of the page table",
        [FIRST_PAGE] = "read from a sequence's first page, in place of each of its pages",
        [NEXT_ENTRY] = "read through the next entry of the page table",
        [EARLIER_TABLE] = "read through the page table of the call before",
        [PER_TILE] =
            "read with one look at the page table for each tile, though a tile spans several pages",
        [FROM_PADDED] =
            "read at offsets that come from the padded length, and not from the sequences' starts",
        [END_TO_END] =
            "read as if the packed sequences lay end to end, without the gaps between them",
        [FROM_OTHER] = "read with the starts of the queries and of the keys confused",
        [FROM_ZERO] = "read from the start of the packed batch, for every sequence",
    };
    const ac_case *c = &s->scene->inputs.c, earlier = ac_earlier_case(c);
    const bool paged = c->page && !(tensors & ~KEYS_AND_VALUES);
    const bool packed = c->batching && !(c->page && tensors & KEYS_AND_VALUES);
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = tensors;
    m.move = misplace;
    m.data = &earlier;
    for (m.variant = 0; m.variant <= FROM_ZERO; m.variant++)
        for (m.tile = m.variant == PER_TILE ? 256 : 16; m.tile >= 16; m.tile /= 2)
            if (m.variant < END_TO_END ? paged : packed)
                try_reading(s, &m, hows[m.variant]);
}

/* The data are how many tokens late each sequence is read. */
static void shift(const ac_mistake *m, ac_tensor_id tensor, ac_shape *at) {
    const ac_case *c = &m->seen.c;
    const int64_t late = ((const int64_t *)m->data)[at->n[0]];
    if (!c->batching || (c->page && tensor != AC_Q)) {
        at->n[2] += late;
        at->n[0] = at->n[2] < 0 || at->n[2] >= ac_tensor_shape(c, tensor).n[2] ? c->b : at->n[0];
        return;
    }
    *at = (ac_shape){{0, at->n[1], ac_storage_start(c, tensor, at->n[0]) + at->n[2] + late}};
    const bool inside = at->n[2] >= 0 && at->n[2] < ac_storage_start(c, tensor, c->b);
    if (!inside || !ac_strides_unstore(m->scene, tensor, at))
        at->n[0] = inside ? -1 : c->b;
}

/* Whole multiples of the sequence's start come first, and then the nearest. */
static bool find_shift(ac_search *s, const ac_mistake *m, ac_tensor_id tensor, int64_t row,
                       int64_t b, int64_t *late) {
    enum { MULTIPLES = 128 };
    const ac_case *c = &m->seen.c;
    const int64_t start = c->batching ? ac_storage_start(c, tensor, b) : 0;
    const int64_t most =
        c->batching ? ac_storage_start(c, tensor, c->b) : ac_tensor_length(c, tensor, b);
    for (int64_t n = start ? 0 : MULTIPLES; n < MULTIPLES + 2 * most && ac_search_goes_on(s); n++) {
        const int64_t k = n < MULTIPLES ? n / 2 + 2 : (n - MULTIPLES) / 2 + 1;
        *late = n < MULTIPLES ? (n % 2 ? start / k : start * k) - start : n % 2 ? k : -k;
        if (start + *late < most && ac_search_screen_row(s, m, row))
            return true;
    }
    *late = 0;
    return false;
}

static void fit_shifts(ac_search *s, ac_tensor_set tensors, ac_tensor_id tensor) {
    const ac_case *c = &s->scene->inputs.c;
    g_autofree int64_t *late = g_new0(int64_t, (size_t)c->b);
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = tensors;
    m.move = shift;
    m.data = late;
    g_autoptr(GString) found = g_string_new(NULL);

    for (int64_t b = 0, shown = 0; b < c->b; b++) {
        bool fails = false;
        const int64_t row =
            ac_search_telling_row(s, (ac_range){b, b + 1}, (ac_range){0, INT64_MAX}, &fails);
        if (fails && (row < 0 || !find_shift(s, &m, tensor, row, b, &late[b]))) {
            /* It may read past the end of the tensor, where anything can be. */
            late[b] = INT32_MAX;
            if (row >= 0 && !found->len)
                return;
        } else if (row >= 0 && shown++ < 3) {
            g_string_append_printf(
                found, "%ssequence %" PRId64 " is read %" PRId64 " tokens too %s",
                found->len ? ", " : "", b, (int64_t)llabs(late[b]), late[b] < 0 ? "early" : "late");
            if (c->batching && !c->page)
                g_string_append_printf(found, " (it starts at token %" PRId64 ")",
                                       ac_storage_start(c, tensor, b));
        }
    }
    if (found->len)
        ac_search_try(s, &m,
                      ac_tensors_say(&s->scene->view, tensors,
                                     "read from the wrong offset, so the kernel uses other "
                                     "tokens than the sequence's own"),
                      g_strdup(found->str));
}

void ac_fit_offsets(ac_search *s) {
    if (s->scene->failed[s->focus] > AC_GATE_MAX || (s->focus != AC_O && s->focus != AC_DQ) ||
        ac_search_relative_error(s) < 0.1)
        return;
    const ac_tensor_set sets[] = {KEYS_AND_VALUES, AC_SET(AC_Q), AC_SET(AC_V), AC_SET(AC_K)};
    for (size_t n = 0; n < G_N_ELEMENTS(sets) && !s->accounts->len; n++) {
        ac_scene_renew(s->scene, 0.125);
        fit_shifts(s, sets[n], sets[n] == AC_SET(AC_Q) ? AC_Q : AC_K);
    }
}

void ac_try_storage(ac_search *s) {
    const ac_tensor_set sets[] = {AC_SET(AC_Q) | KEYS_AND_VALUES,
                                  KEYS_AND_VALUES,
                                  AC_SET(AC_Q),
                                  AC_SET(AC_K),
                                  AC_SET(AC_V),
                                  AC_SET(AC_DO)};

    for (size_t n = 0; n < G_N_ELEMENTS(sets) - (s->pass == AC_FORWARD); n++) {
        try_offsets(s, sets[n]);

        try_strides(s, sets[n]);
    }
}
