/* What an output's own elements show: that it is unwritten, zero, or in another format. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"

/* So many elements lie on a coarser grid by chance less than once in a billion times. */
enum { FEWEST_ELEMENTS = 32 };

static bool is_judged(const ac_scene *scene, ac_tensor_id tensor, size_t at) {
    return isfinite(scene->truth.sigma[tensor][at]);
}

static bool is_zero(float x) {
    return x == 0;
}

static bool is_nan(float x) {
    return isnan(x);
}

static bool all_are(const ac_search *s, bool (*test)(float)) {
    AC_FOR_SET (tensor, s->wanted)
        for (size_t at = 0, count = ac_tensor_elements(&s->scene->view, tensor); at < count; at++)
            if (is_judged(s->scene, tensor, at) && !test(s->scene->got.at[tensor][at]))
                return false;
    return true;
}

static bool is_on_grid(const ac_scene *scene, ac_tensor_id tensor, const ac_format *format) {
    if (format->fraction_bits >=
        ac_dtype_format(scene->truth.precision.stored[tensor])->fraction_bits)
        return false;
    int64_t telling = 0;
    double least = INFINITY, greatest = 0;
    for (size_t at = 0, count = ac_tensor_elements(&scene->view, tensor); at < count; at++) {
        const double got = scene->got.at[tensor][at], value = scene->truth.value[tensor][at];
        if (!is_judged(scene, tensor, at) || !isfinite(got))
            continue;
        if (ac_format_quantise(format, got) != got)
            return false;
        least = got != 0 ? fmin(least, fabs(got)) : least;
        greatest = fmax(greatest, fabs(got));
        telling += ac_format_quantise(format, value) !=
                   ac_dtype_round(scene->truth.precision.stored[tensor], value);
    }
    /* Copies of one value may lie on a coarse grid by chance, however many there are. */
    return least < greatest &&
           telling >=
               MIN(FEWEST_ELEMENTS, (int64_t)ac_tensor_elements(&scene->view, tensor) / 2 + 2) &&
           ac_verify_rounded(scene, tensor, scene->got.at[tensor], format);
}

static void read_grid(ac_search *s) {
    static const ac_dtype coarsest_first[] = {AC_E5M2, AC_E4M3, AC_BF16, AC_FP16, AC_FP32};
    for (size_t n = 0; n < G_N_ELEMENTS(coarsest_first) && !s->accounts->len; n++) {
        ac_format format = *ac_dtype_format(coarsest_first[n]);
        format.fraction_bits = MIN(format.fraction_bits, 10);
        const char *name = coarsest_first[n] == AC_FP32 ? "tf32" : format.name;
        bool all = true;
        AC_FOR_SET (tensor, s->wanted)
            all = all && is_on_grid(s->scene, tensor, &format);
        if (all)
            ac_search_accept(
                s, ac_search_say(s, "rounded to %s on the way out", name),
                AC_SAY("each element is one that %s can hold, though it is stored as %s", name,
                       ac_dtype_name(s->scene->truth.precision.stored[s->focus])));
    }
}

static bool has_bits_of(const ac_scene *scene, ac_tensor_id tensor, ac_dtype other) {
    const ac_dtype own = scene->truth.precision.stored[tensor];
    const size_t count = ac_tensor_elements(&scene->view, tensor);
    if (own == other || ac_dtype_format(own)->bytes != ac_dtype_format(other)->bytes)
        return false;
    /* The two forms of an fp8 dtype differ by a factor of 2, which a wrong descale can give too. So
     * that is left to ac_read_factors, which is weighed against those mistakes. */
    if (scene->view.descale &&
        ac_dtype_format(own)->fraction_bits == ac_dtype_format(other)->fraction_bits)
        return false;
    g_autofree uint32_t *bits = g_new(uint32_t, count);
    g_autofree float *values = ac_floats(count);
    ac_dtype_encode(own, scene->got.at[tensor], count, bits);
    ac_dtype_decode(other, bits, count, values);
    return ac_verify_rounded(scene, tensor, values, ac_dtype_format(other));
}

static void read_bits(ac_search *s) {
    for (ac_dtype other = AC_FP16; other <= AC_E5M2FNUZ && !s->accounts->len; other++) {
        bool all = true;
        AC_FOR_SET (tensor, s->wanted)
            all = all && has_bits_of(s->scene, tensor, other);
        if (all)
            ac_search_accept(s, ac_search_say(s, "written in the wrong dtype"),
                             AC_SAY("the bits are the right answer in %s, but the tensor is %s",
                                    ac_dtype_name(other),
                                    ac_dtype_name(s->scene->truth.precision.stored[s->focus])));
    }
}

/* Whether the elements that fail are all of one kind. Sets *nonzero if any should not be 0. */
static bool failures_are(const ac_scene *scene, ac_tensor_id tensor, bool (*test)(float),
                         bool *nonzero) {
    bool any = false;
    for (size_t at = 0, count = ac_tensor_elements(&scene->view, tensor); at < count; at++) {
        const float got = scene->got.at[tensor][at];
        const double value = scene->truth.value[tensor][at];
        if (!is_judged(scene, tensor, at) || got == value ||
            fabs(got - value) <= AC_MAX_Z * scene->truth.sigma[tensor][at])
            continue;
        if (!test(got))
            return false;
        *nonzero |= value != 0;
        any = true;
    }
    return any && scene->failed[tensor] <= AC_GATE_MAX;
}

static bool all_failures_are(const ac_search *s, bool (*test)(float), bool *nonzero) {
    bool all = true;
    AC_FOR_SET (tensor, s->wanted)
        all = all && failures_are(s->scene, tensor, test, nonzero);
    return all;
}

/* Which part of the focus fails, if it has a name. */
static const char *part_of(const ac_search *s) {
    const bool of_keys = ac_tensor_tokens(s->focus) == AC_KEY_TOKENS;
    bool ends = ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS), whole = ends;
    const ac_shape rows = ac_scene_shape(s->scene, s->focus);
    for (int64_t head = 0; head < rows.n[0] * rows.n[1]; head++) {
        const bool *bad = s->scene->bad[s->focus] + head * rows.n[2];
        for (int64_t i = 1; i < ac_tensor_length(&s->scene->view, s->focus, head / rows.n[1]);
             i++) {
            ends &= bad[i] >= bad[i - 1];
            whole &= bad[i] == bad[i - 1];
        }
    }

    const ac_heat_map *map = &s->scene->verdict->measures[s->focus].heat_map;
    if (2 * (map->high.n[3] - map->low.n[3]) < rows.n[3] - 1 && rows.n[3] > 1 && map->bad_rows > 4)
        return "in some channels";
    return whole     ? "for some heads or sequences"
           : !ends   ? "in part"
           : of_keys ? "for the last keys"
                     : "for the last queries";
}

/* Whether the only rows of LSE that fail are marked as empty, or should be. */
static bool has_stray_marks(const ac_scene *scene) {
    int64_t stray = 0, missing = 0, other = 0;
    for (int64_t row = 0; row < ac_shape_rows(ac_scene_shape(scene, AC_LSE)); row++)
        if (scene->bad[AC_LSE][row])
            *(scene->truth.value[AC_LSE][row] == -INFINITY ? &missing
              : ac_scene_is_blank(scene, AC_LSE, row)      ? &stray
                                                           : &other) += 1;
    return stray && missing >= stray && !other;
}

void ac_read_contents(ac_search *s) {
    if (s->scene->lost_nans)
        return;
    bool nonzero = false;
    if (all_are(s, ac_is_unwritten))
        ac_search_accept(s, ac_search_say(s, "never written"),
                         AC_SAY("every element still has the bits that it had before the call"));
    else if (all_failures_are(s, ac_is_unwritten, &nonzero))
        ac_search_accept(
            s,
            ac_search_say(
                s, "left unwritten %s",
                nonzero ? part_of(s)
                        : "where the right value is 0, as it is for a key that no query sees"),
            ac_search_where(s));
    if (s->wanted == AC_SET(AC_LSE) && has_stray_marks(s->scene))
        ac_search_accept(s,
                         AC_SAY("the LSE of rows with no keys is written in the wrong place, over "
                                "that of other rows"),
                         ac_search_where(s));
    read_grid(s);
    read_bits(s);
}

void ac_read_zeros(ac_search *s) {
    if (s->wanted == (AC_SET(AC_O) | AC_SET(AC_LSE))) {
        const ac_search of_o = {s->scene, .wanted = AC_SET(AC_O), .focus = AC_O};
        if (all_failures_are(&of_o, is_zero, &(bool){0}) && !s->scene->telling[AC_LSE])
            ac_search_accept(
                s,
                AC_SAY(
                    all_are(&of_o, is_zero)
                        ? "O is all zeros, and LSE is that of a row with no keys, as when every "
                          "key is masked or every weight underflows"
                        : "some rows that have keys get the zeros and the LSE of a row with none"),
                ac_search_where(s));
    }
    if (s->accounts->len)
        return;
    if (all_are(s, is_zero))
        ac_search_accept(s, ac_search_say(s, "all zeros"), NULL);
    else if (all_failures_are(s, is_zero, &(bool){0}))
        ac_search_accept(
            s,
            ac_search_say(s, "zero %s, as if never computed or overwritten, and right elsewhere",
                          part_of(s)),
            ac_search_where(s));
    else if (all_failures_are(s, is_nan, &(bool){0}) &&
             g_str_has_prefix(part_of(s), "for the last"))
        ac_search_accept(
            s,
            ac_search_say(s, "NaN %s, as when those rows are never written, and right elsewhere",
                          part_of(s)),
            ac_search_where(s));
}
