#include "harness/diagnose/search.h"

#include "base/vector.h"

#include <cblas.h>

enum { MOST_STEPS = 12, FEWEST_TO_FIT = 16 };

static void account_clear(void *account) {
    g_free(((ac_account *)account)->cause);
    g_free(((ac_account *)account)->detail);
}

void ac_search_init(ac_search *s, const ac_scene *scene, ac_tensor_set wanted) {
    *s = (ac_search){scene, .wanted = wanted, .focus = AC_NO_TENSOR,
                     .accounts = g_array_new(FALSE, FALSE, sizeof(ac_account))};
    g_array_set_clear_func(s->accounts, account_clear);
    /* A row of dQ costs far less than one of dK, and dV depends on less than dK does. */
    AC_FOR_LISTED (tensor, AC_DSINK, AC_DPREBIAS, AC_DBIAS, AC_DK, AC_DV, AC_DQ, AC_LSE, AC_O)
        if (wanted & AC_SET(tensor) &&
            (s->focus == AC_NO_TENSOR || scene->telling[tensor] || !scene->telling[s->focus]))
            s->focus = tensor;
    s->pass = ac_tensor_pass(s->focus);
    ac_tensor_set made = s->pass == AC_FORWARD ? AC_SET(AC_O) | AC_SET(AC_LSE) : 0;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        made |= scene->got.at[tensor] && ac_tensor_pass(tensor) == s->pass ? AC_SET(tensor) : 0;
    ac_values_init(&s->values, scene, made);
}

void ac_search_clear(ac_search *s) {
    g_array_unref(s->accounts);
    ac_values_clear(&s->values);
}

char *ac_search_where(const ac_search *s) {
    const ac_measure *m = &s->scene->verdict->measures[s->focus];
    const ac_shape shape = ac_tensor_shape(&s->scene->inputs.c, s->focus);
    if (s->scene->is_cut || m->heat_map.bad_rows == ac_shape_rows(shape))
        return NULL;
    g_autofree char *where = ac_heat_map_where(&m->heat_map, shape, ac_token_noun(s->focus));
    return where ? AC_SAY("that is so in %s", where) : NULL;
}

/* Takes over the text, and adds it as a sentence. Names such as dQ keep their case. */
static void add_sentence(GString *text, char *words) {
    g_autofree char *own = words;
    if (!own)
        return;
    if (!g_ascii_isupper(own[1]) && !g_str_has_prefix(own, "exp") && !g_str_has_prefix(own, "log"))
        own[0] = g_ascii_toupper(own[0]);
    g_string_append_printf(text, "%s%s.", text->len ? " " : "", own);
}

static void keep(ac_search *s, char *cause, GString *detail, ac_account account) {
    GString *sentence = g_string_new(NULL);
    add_sentence(sentence, cause);
    account.cause = g_string_free(sentence, FALSE);
    account.detail = g_string_free(detail, FALSE);
    account.round = s->round;
    g_array_append_val(s->accounts, account);
}

void ac_search_accept(ac_search *s, char *cause, char *detail) {
    GString *text = g_string_new(NULL);
    add_sentence(text, detail);
    keep(s, cause, text, (ac_account){0});
}

/* Up to `count` rows of the focus's worst head, about its worst row. */
static ac_range near_worst(const ac_search *s, int64_t count) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t worst = s->scene->worst[s->focus], head = worst / shape.n[2];
    const int64_t length = ac_tensor_length(&s->scene->view, s->focus, head / shape.n[1]);
    const int64_t first = MAX(MIN(worst % shape.n[2] - count / 2, length - count), 0);
    return (ac_range){head * shape.n[2] + first, head * shape.n[2] + MIN(first + count, length)};
}

static ac_range rows_to_screen(const ac_search *s) {
    if (!ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS))
        return ac_scene_all_rows(s->scene, s->focus);
    return near_worst(s, s->scene->failed[s->focus] <= AC_GATE_MAX ? 1 : 16);
}

static bool survives(const ac_search *s, ac_range rows, double slack) {
    const ac_fit fit = ac_verify_rows(s->scene, s->focus, s->values.at[s->focus], rows, slack);
    const double share = s->scene->failed[s->focus] == AC_GATE_GAIN ? 0.97 : 0.5;
    return fit.largest <= AC_MAX_Z && fit.after < share * fit.before;
}

bool ac_search_screen_row(ac_search *s, const ac_mistake *m, int64_t row) {
    ac_mistake_rows(m, s->focus, (ac_range){row, row + 1}, &s->values);
    return survives(s, (ac_range){row, row + 1}, m->slack);
}

int64_t ac_search_telling_row(const ac_search *s, ac_range sequences, ac_range heads, bool *fails) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    int64_t first = -1;
    for (int64_t b = sequences.begin; b < MIN(sequences.end, shape.n[0]); b++) {
        const int64_t end = (b * shape.n[1] + MIN(heads.end, shape.n[1])) * shape.n[2];
        for (int64_t row = (b * shape.n[1] + heads.begin) * shape.n[2]; row < end; row++) {
            const bool bad = s->scene->bad[s->focus][row];
            *fails |= bad;
            if (bad && isfinite(s->scene->got.at[s->focus][row * shape.n[3]]) &&
                !ac_scene_is_blank(s->scene, s->focus, row))
                first = first < 0 ? row : first;
        }
    }
    return first;
}

double ac_search_relative_error(const ac_search *s) {
    const int64_t width = ac_scene_shape(s->scene, s->focus).n[3],
                  first = s->scene->worst[s->focus] * width;
    double errors = 0, truths = DBL_MIN;
    for (int64_t at = first; at < first + width; at++) {
        const double value = s->scene->truth.value[s->focus][at],
                     error = s->scene->got.at[s->focus][at] - value;
        errors += isfinite(error) ? error * error : 0;
        truths += isfinite(error) ? value * value : 0;
    }
    return sqrt(errors / truths);
}

static bool screen(ac_search *s, const ac_mistake *m) {
    if (!ac_search_goes_on(s) || !ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS))
        return ac_search_goes_on(s);
    const ac_range rows = rows_to_screen(s);
    ac_mistake_rows(m, s->focus, rows, &s->values);
    const int64_t width = ac_scene_shape(s->scene, s->focus).n[3];
    if (!isnan(s->values.at[s->focus][rows.begin * width]) || !s->scene->bad[s->focus][rows.begin])
        return survives(s, rows, m->slack);
    /* The worst row may come from outside a tensor, where the first that fails does not. */
    const bool *first = memchr(s->scene->bad[s->focus], true, (size_t)rows.begin);
    return first && ac_search_screen_row(s, m, first - s->scene->bad[s->focus]);
}

/* Judges s->values. `computed` says that they are of the whole pass, and not only what is wanted.
 */
static bool conclude(ac_search *s, const ac_mistake *m, bool computed, char *cause, char *detail) {
    g_autofree char *own_cause = cause, *own_detail = detail;
    ac_fit fit = {0};
    ac_holding outcome = AC_HOLDS;
    AC_FOR_SET (tensor, s->wanted) {
        const ac_holding own = ac_verify(s->scene, tensor, s->values.at[tensor], m->slack, &fit);
        if (own == AC_REFUTED)
            return false;
        outcome = MIN(outcome, own);
    }
    ac_tensor_set spared = 0;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (computed && s->values.at[tensor] && s->scene->got.at[tensor] &&
            !s->scene->failed[tensor] && !(m->share && tensor != s->focus) &&
            !(s->scene->view.merge) &&
            !ac_verify(s->scene, tensor, s->values.at[tensor], m->slack, &(ac_fit){0}))
            spared |= AC_SET(tensor);
    /* With both doubts, or with a far-fetched mistake, too little is left to hold it to. */
    if (outcome == AC_IN_PART && (spared || m->beyond > AC_BEYOND_ZEROS))
        return false;
    GString *text = g_string_new(NULL);
    add_sentence(text, g_steal_pointer(&own_detail));
    if (outcome == AC_IN_PART)
        add_sentence(text, ac_search_where(s));
    g_autofree char *nouns = ac_tensor_nouns(&s->scene->view, spared);
    if (spared)
        add_sentence(text, AC_SAY("the code for %s does not have this mistake", nouns));
    keep(s, g_steal_pointer(&own_cause), text,
         (ac_account){.doubts = (outcome == AC_IN_PART) + !!spared,
                      .partial = outcome == AC_IN_PART,
                      .loose = m->slack > 0,
                      .fit = fit});
    return true;
}

/* Several tile sizes often give one cause, and the first that holds outright is enough. */
static bool is_settled(const ac_search *s, const char *cause) {
    for (guint n = 0; n < s->accounts->len; n++) {
        const ac_account *a = &g_array_index(s->accounts, ac_account, n);
        if (!a->doubts && strlen(a->cause) == strlen(cause) + 1 &&
            !g_ascii_strncasecmp(a->cause, cause, strlen(cause)))
            return true;
    }
    return false;
}

static bool try_once(ac_search *s, const ac_mistake *m, char *cause, char *detail) {
    g_autofree char *bare = cause, *own_detail = detail;
    const bool is_of_gradient =
        bare[0] == 'd' && g_ascii_isupper(bare[1]) && !g_str_has_prefix(bare, "dS ");
    g_autofree char *whole = g_strconcat(
        s->pass == AC_BACKWARD && !is_of_gradient ? "in the backward pass, " : "", bare, NULL);
    if ((!m->slack && is_settled(s, whole)) || !screen(s, m))
        return false;
    ac_mistake_pass(m, s->pass, &s->values);
    return conclude(s, m, true, g_steal_pointer(&whole), g_steal_pointer(&own_detail));
}

/* A backward pass can have a mistake in more than one way. delta often has a kernel of its own,
 * which may read dO rightly; and a fallback may run the whole forward pass again. */
bool ac_search_try(ac_search *s, const ac_mistake *m, char *cause, char *detail) {
    const bool exact = s->pass == AC_BACKWARD && !m->slack && !m->recomputes;
    ac_mistake other = *m;
    other.right_delta = exact && m->misread & AC_SET(AC_DO);
    other.recomputes = exact && s->focus == AC_DQ && !m->misread && !m->saved && !m->slope &&
                       !m->gradient && !m->share && !m->tile;
    const bool holds = try_once(s, m, g_strdup(cause), g_strdup(detail));
    if (other.right_delta || (other.recomputes && !holds))
        return try_once(s, &other, cause, detail) || holds;
    g_free(cause);
    g_free(detail);
    return holds;
}

bool ac_search_try_reading(ac_search *s, const ac_mistake *m, ac_prediction *predict, char *cause,
                           char *detail) {
    g_autofree char *own_cause = cause, *own_detail = detail;
    if (!s->scene->telling[s->focus])
        return false;
    predict(m, s->focus, rows_to_screen(s), s->values.at[s->focus]);
    if (!survives(s, rows_to_screen(s), m->slack))
        return false;
    AC_FOR_SET (tensor, s->wanted)
        predict(m, tensor, ac_scene_all_rows(s->scene, tensor), s->values.at[tensor]);
    return conclude(s, m, false, g_steal_pointer(&own_cause), g_steal_pointer(&own_detail));
}

/* Sets the errors that are left in some rows, and returns the sum of their squares. The unit has
 * a floor, since a mistake may reach elements whose truth is exact. */
static double residuals(ac_search *s, const ac_mistake *m, ac_range rows, double *out) {
    const int64_t width = ac_scene_shape(s->scene, s->focus).n[3], first = rows.begin * width;
    const float *got = s->scene->got.at[s->focus], *sigma = s->scene->truth.sigma[s->focus];
    ac_mistake_rows(m, s->focus, rows, &s->values);
    double squares = 0, floor = 0;
    for (int64_t at = first; at < rows.end * width; at++) {
        const double error = fabs(got[at] - s->scene->truth.value[s->focus][at]);
        floor = isfinite(error) ? fmax(floor, error / 1024) : floor;
    }
    for (int64_t at = first; at < rows.end * width; at++) {
        const double z = (got[at] - s->values.at[s->focus][at]) / (sigma[at] + floor);
        out[at - first] = isfinite(z) ? z : isfinite(got[at]) && isfinite(sigma[at]) ? 1e4 : 0;
        squares += out[at - first] * out[at - first];
    }
    return squares;
}

/* Gauss-Newton, with a step that is cut until it helps. */
bool ac_search_fit(ac_search *s, ac_mistake *m, double *number, double size) {
    if (!ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS) || !ac_search_goes_on(s))
        return false;
    if (ac_tensor_elements(&s->scene->view, s->focus) < FEWEST_TO_FIT)
        return false;
    const ac_range rows = near_worst(s, 8);
    const int64_t count = ac_range_size(rows) * ac_scene_shape(s->scene, s->focus).n[3];
    g_autofree double *here = ac_doubles(count), *there = ac_doubles(count);
    double squares = residuals(s, m, rows, here), gain = 1;
    for (int n = 0; n < MOST_STEPS && gain > 0.01; n++) {
        const double from = *number, nudge = 0x1p-17 * fmax(fabs(from), size), before = squares;
        *number = from + nudge;
        residuals(s, m, rows, there);
        cblas_daxpy(count, -1, here, 1, there, 1);
        const double step =
            -nudge * cblas_ddot(count, here, 1, there, 1) / cblas_ddot(count, there, 1, there, 1);
        for (int cut = 0; isfinite(step) && cut < 3 && !(squares < before); cut++) {
            *number = from + ldexp(step, -2 * cut);
            squares = residuals(s, m, rows, here);
        }
        gain = 1 - squares / before;
        *number = gain > 0 ? *number : from;
    }
    return screen(s, m);
}

bool ac_search_is_sure(const ac_search *s) {
    for (guint n = 0; n < s->accounts->len; n++) {
        const ac_account *a = &g_array_index(s->accounts, ac_account, n);
        if (!a->doubts && !a->loose)
            return true;
    }
    return false;
}
