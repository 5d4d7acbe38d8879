/* Mistakes in the index at which an input is read: another sequence, head, row or column. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/head.h"

enum {
    FIRST,
    NEXT,
    PREVIOUS,
    OF_GROUP,
    FIRST_IN_GROUP,
    IN_GROUP,
    OF_RANK,
    WITH_SEQUENCE,
    OF_ROW,
    IN_TILE,
    WITH_OFFSET,
    TRANSPOSED,
    PITCH,
    AS_HEAD,
    LISTED
};

/* m->amount is the axis. */
static void move(const ac_mistake *m, ac_tensor_id tensor, ac_shape *at) {
    const ac_case *c = &m->seen.c;
    const ac_shape shape = ac_tensor_shape(c, tensor), was = *at;
    const int64_t x = at->n[m->amount], group = c->hq / c->hkv, size = shape.n[m->amount];
    const bool of_tokens = m->amount == 2 && ac_tensor_is(tensor, AC_OPERANDS);
    const int64_t diagonal = ac_case_keys(c, at->n[0]) - ac_case_queries(c, at->n[0]);
    if (m->variant == LISTED) {
        at->n[m->amount] = ((const int64_t *)m->data)[x];
        return;
    }
    const int64_t indices[] = {
        [FIRST] = 0,
        [NEXT] = of_tokens ? x + 1 : (x + 1) % size,
        [PREVIOUS] = of_tokens ? MAX(x - 1, 0) : (x + size - 1) % size,
        [OF_GROUP] = x / group,
        [FIRST_IN_GROUP] = x / group * group,
        [IN_GROUP] = x % group,
        [OF_RANK] = x % MAX(size / (c->tp * c->ulysses), 1),
        [WITH_SEQUENCE] = (was.n[0] * c->hq + was.n[1]) % size,
        [OF_ROW] = ((was.n[0] * c->hq + was.n[1]) * c->sq + was.n[2]) % size,
        [IN_TILE] = x % MAX(m->tile, 1),
        [WITH_OFFSET] = x + diagonal,
        [TRANSPOSED] = was.n[m->amount ^ 1],
        [PITCH] = x + was.n[2] * (m->tile - shape.n[3]),
        [AS_HEAD] = was.n[m->amount ^ 1] % size,
    };
    at->n[m->amount] = indices[m->variant];
    if (m->variant == TRANSPOSED)
        at->n[m->amount ^ 1] = x;
}

/* The model reads these through a mistake's `move`. Other inputs are copied with it applied. */
static bool is_read_in_place(ac_tensor_id tensor) {
    return ac_tensor_is(tensor, AC_OPERANDS) || (tensor >= AC_MASK && tensor <= AC_KEEP) ||
           tensor == AC_DLSE;
}

/* Moving an element takes about as long as this many multiply-adds. */
enum { MOVE_WORK = 2000 };

static float *moved_copy(const ac_mistake *m, ac_tensor_id tensor) {
    const ac_shape shape = ac_tensor_shape(&m->seen.c, tensor);
    float *copy = ac_floats(ac_shape_count(shape));
    m->scene->bench->work -= MOVE_WORK * (double)ac_shape_count(shape);
    for (size_t at = 0; at < ac_shape_count(shape); at++) {
        ac_shape index = ac_shape_index(shape, at);
        move(m, tensor, &index);
        for (int axis = 0; axis < 4; axis++)
            index.n[axis] = CLAMP(index.n[axis], 0, shape.n[axis] - 1);
        copy[at] = m->scene->inputs.tensors.at[tensor][ac_offset_of(shape, index)];
    }
    return copy;
}

static void try_move(ac_search *s, ac_mistake m, const char *how) {
    g_auto(ac_tensors) copies = {0};
    if (!ac_search_goes_on(s))
        return;
    AC_FOR_SET (tensor, m.misread)
        if (!is_read_in_place(tensor))
            m.seen.tensors.at[tensor] = copies.at[tensor] = moved_copy(&m, tensor);
    m.move = move;
    const bool tiled = m.variant == IN_TILE || m.variant == PITCH;
    ac_search_try(s, &m, ac_tensors_say(&s->scene->view, m.misread, "read %s", how),
                  tiled ? AC_SAY("the %s is %" PRId64 " elements long",
                                 m.variant == PITCH ? "stride" : "tile", m.tile)
                        : NULL);
}

static void try_sequences_and_heads(ac_search *s, ac_mistake m, ac_shape shape) {
    const ac_case *c = &s->scene->view;
    const bool grouped = c->hq > c->hkv && shape.n[1] == c->hq;
    const bool broadcast = shape.n[0] == 1 || shape.n[1] == 1;
    const struct {
        int axis, variant;
        bool applies;
        const char *how;
    } table[] = {
        {0, FIRST, true, "from the first sequence, for every sequence"},
        {0, NEXT, true, "from the next sequence"},
        {0, PREVIOUS, shape.n[0] > 2, "from the previous sequence"},
        {0, WITH_SEQUENCE, broadcast,
         "with the combined index of sequence and head, in place of the sequence's"},
        {0, AS_HEAD, broadcast, "with the head's index in place of the sequence's"},
        {1, OF_GROUP, grouped, "with the index of the KV head, and not of the query head"},
        {1, FIRST, true, "from the first head, for every head"},
        {1, FIRST_IN_GROUP, grouped, "from the first head of each group"},
        {1, IN_GROUP, grouped, "with the head's index within its group"},
        {1, OF_RANK, c->tp * c->ulysses > 1, "with the head's index within its rank"},
        {1, OF_ROW, shape.n[2] * shape.n[3] == 1,
         "with the index of the row, among all heads and queries, in place of the head's"},
        {1, NEXT, true, "from the next head"},
        {1, PREVIOUS, shape.n[1] > 2, "from the previous head"},
        {1, AS_HEAD, broadcast && c->b > 1, "with the sequence's index in place of the head's"},
        {1, TRANSPOSED, shape.n[0] == shape.n[1], "with the axes of sequences and heads swapped"},
    };
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.amount = table[n].axis;
        m.variant = table[n].variant;
        if (table[n].applies && shape.n[m.amount] > 1)
            try_move(s, m, table[n].how);
    }
}

static void try_rows_or_columns(ac_search *s, ac_mistake m, int64_t size, const char *noun) {
    const struct {
        int variant;
        const char *format;
    } table[] = {{FIRST, "from the first %s, for every one"},
                 {NEXT, "one %s too late"},
                 {PREVIOUS, "one %s too early"},
                 {WITH_OFFSET, "at a %s that has the diagonal's offset of skv - sq added"},
                 {IN_TILE, "at the %s's place within its tile, so every tile gets the first"}};
    for (size_t n = 0; size > 1 && n < G_N_ELEMENTS(table); n++) {
        g_autofree char *how = AC_SAY(table[n].format, noun);
        m.variant = table[n].variant;
        for (m.tile = m.variant == IN_TILE ? 256 : 16; m.tile >= 16; m.tile /= 2)
            if (m.variant != IN_TILE || m.tile < size)
                try_move(s, m, how);
    }
}

/* A mask or a bias whose strides are not those that the kernel assumes. */
static void try_score_strides(ac_search *s, ac_mistake m, ac_shape shape) {
    static const char *const axes[] = {"sequences", "heads", "queries", "keys"};
    const ac_case *c = &s->scene->inputs.c;
    m.amount = 3;
    m.variant = TRANSPOSED;
    if (shape.n[2] > 1 && shape.n[3] > 1)
        try_move(s, m, "transposed, with queries and keys swapped");
    m.variant = PITCH;
    const int64_t pitches[] = {c->sq,
                               ac_round_up(c->skv, 8),
                               ac_round_up(c->skv, 16),
                               ac_round_up(c->skv, 32),
                               ac_round_up(c->skv, 64),
                               ac_round_up(c->skv, 128)};
    for (size_t n = 0; shape.n[2] > 1 && shape.n[3] > 1 && n < G_N_ELEMENTS(pitches); n++)
        if ((m.tile = pitches[n]) != c->skv)
            try_move(s, m, "with the wrong stride between its rows");
    m.unbroadcast = true;
    g_autofree char *noun = ac_tensor_nouns(&s->scene->view, m.misread);
    for (m.variant = 0; m.variant < 4; m.variant++)
        if (shape.n[m.variant] == 1)
            ac_search_try(s, &m,
                          AC_SAY("%s is not broadcast over the %s: the kernel steps along that "
                                 "axis, though its size is 1",
                                 noun, axes[m.variant]),
                          NULL);
}

static void try_tensors(ac_search *s, ac_tensor_set tensors) {
    const ac_case *c = &s->scene->inputs.c;
    ac_mistake m = ac_mistake_none(s->scene);
    ac_tensor_id last = AC_NO_TENSOR;
    AC_FOR_SET (tensor, tensors) {
        if (!m.seen.tensors.at[tensor] || ac_tensor_pass(tensor) > s->pass)
            return;
        last = tensor;
    }
    const ac_shape shape = ac_tensor_shape(c, last);
    const bool of_scores =
        last == AC_MASK || last == AC_BIAS || last == AC_PREBIAS || last == AC_KEEP;
    m.misread = tensors;
    try_sequences_and_heads(s, m, shape);
    m.amount = 2;
    try_rows_or_columns(s, m, shape.n[2],
                        ac_tensor_rows(c, last) == AC_KEY_TOKENS ? "key" : "query");
    m.amount = 3;
    if (of_scores || ac_tensor_info_of(last)->scaling)
        try_rows_or_columns(s, m, shape.n[3], of_scores ? "key" : "block of channels");
    if (of_scores)
        try_score_strides(s, m, shape);
}

static int64_t wrong_kv_head(const ac_mistake *m, int64_t h) {
    const ac_case *c = &m->seen.c;
    const int64_t heads[] = {h % c->hkv, h / c->hkv % c->hkv, h % (c->hq / c->hkv) % c->hkv,
                             MIN(h, c->hkv - 1)};
    return heads[m->variant];
}

static void try_kv_heads(ac_search *s) {
    static const char *const formulas[] = {"h % hkv", "h / hkv", "h % group", "h, or the last"};
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.kv_head = wrong_kv_head;
    for (m.variant = 0; c->hq > c->hkv && c->hkv > 1 && m.variant < 4; m.variant++)
        ac_search_try(s, &m,
                      AC_SAY("query head h reads the wrong KV head: %s, in place of h / group",
                             formulas[m.variant]),
                      NULL);
}

/* Looks for the index that a failing row was really read at. */
static bool find_source(ac_search *s, const ac_mistake *m, int64_t row, int64_t size,
                        int64_t *source) {
    const int64_t own = *source;
    for (*source = 0; row >= 0 && *source < size && ac_search_goes_on(s); ++*source)
        if (*source != own && ac_search_screen_row(s, m, row))
            return true;
    /* It may be from outside the tensor, where anything can be. */
    *source = INT32_MAX;
    return false;
}

static void fit_sources(ac_search *s, ac_tensor_set tensors, ac_tensor_id tensor, int axis) {
    enum { MOST_MISSES = 3, SHOWN = 3 };
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t size = ac_tensor_shape(&s->scene->inputs.c, tensor).n[axis];
    if (size == 1 || !s->scene->inputs.tensors.at[tensor] || ac_tensor_pass(tensor) > s->pass)
        return;
    g_autofree int64_t *sources = g_new(int64_t, (size_t)size);
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = tensors;
    m.move = move;
    m.variant = LISTED;
    m.amount = axis;
    m.data = sources;
    const char *noun = axis ? "head" : "sequence";
    g_autoptr(GString) found = g_string_new(NULL);
    int64_t hits = 0, misses = 0;
    for (int64_t n = 0; n < size && (hits || misses < MOST_MISSES); n++) {
        const int64_t each = shape.n[axis] / size;
        const ac_range all = {0, INT64_MAX}, own = {n * each, (n + 1) * each};
        bool fails = false;
        const int64_t row = ac_search_telling_row(s, axis ? all : own, axis ? own : all, &fails);
        sources[n] = n;
        if (fails && !find_source(s, &m, row, size, &sources[n]))
            misses++;
        else if (fails && hits++ < SHOWN)
            g_string_append_printf(found, "%s%s %" PRId64 " gets that of %s %" PRId64,
                                   hits > 1 ? ", " : "", noun, n, noun, sources[n]);
    }
    if (hits)
        ac_search_try(s, &m,
                      ac_tensors_say(&s->scene->view, tensors, "read for the wrong %s", noun),
                      g_strdup(found->str));
}

static int64_t listed_kv_head(const ac_mistake *m, int64_t h) {
    return ((const int64_t *)m->data)[h];
}

static void fit_kv_heads(ac_search *s) {
    const ac_case *c = &s->scene->view;
    g_autofree int64_t *sources = g_new(int64_t, (size_t)c->hq);
    ac_mistake m = ac_mistake_none(s->scene);
    m.kv_head = listed_kv_head;
    m.data = sources;
    g_autoptr(GString) found = g_string_new(NULL);
    for (int64_t h = 0, hits = 0; h < c->hq; h++) {
        bool fails = false;
        const int64_t row =
            ac_search_telling_row(s, (ac_range){0, INT64_MAX}, (ac_range){h, h + 1}, &fails);
        sources[h] = h / (c->hq / c->hkv);
        if (fails && !find_source(s, &m, row, c->hkv, &sources[h]))
            return;
        if (fails && hits++ < 3)
            g_string_append_printf(found, "%shead %" PRId64 " reads KV head %" PRId64,
                                   hits > 1 ? ", " : "", h, sources[h]);
    }
    ac_search_try(s, &m, AC_SAY("some query heads read the wrong KV head"), g_strdup(found->str));
}

void ac_fit_indices(ac_search *s) {
    if ((s->focus != AC_O && s->focus != AC_DQ) || s->scene->failed[s->focus] > AC_GATE_MAX)
        return;
    if (s->scene->view.hq > s->scene->view.hkv && s->scene->view.hkv > 1)
        fit_kv_heads(s);
    for (int axis = 0; axis < 2 && !ac_search_is_sure(s); axis++) {
        fit_sources(s, AC_SET(AC_K) | AC_SET(AC_V), AC_K, axis);
        AC_FOR_TENSORS (tensor, AC_INPUTS)
            if (is_read_in_place(tensor) && !ac_search_is_sure(s))
                fit_sources(s, AC_SET(tensor), tensor, axis);
    }
}

void ac_try_indices(ac_search *s) {
    static const ac_tensor_set together[] = {
        AC_SET(AC_K) | AC_SET(AC_V),
        AC_SET(AC_K_SCALE) | AC_SET(AC_V_SCALE),
        AC_SET(AC_K_SCALE) | AC_SET(AC_V_SCALE) | AC_SET(AC_K_ZERO) | AC_SET(AC_V_ZERO),
        AC_SET(AC_K_DESCALE) | AC_SET(AC_V_DESCALE),
        AC_SET(AC_Q_DESCALE) | AC_SET(AC_K_DESCALE) | AC_SET(AC_V_DESCALE),
        AC_SET(AC_Q_SEGMENTS) | AC_SET(AC_KV_SEGMENTS),
        AC_SET(AC_SLOPES) | AC_SET(AC_SINK),
    };
    try_kv_heads(s);
    for (size_t n = 0; n < G_N_ELEMENTS(together); n++)
        try_tensors(s, together[n]);
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        try_tensors(s, AC_SET(tensor));
}
