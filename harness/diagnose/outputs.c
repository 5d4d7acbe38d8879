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

static bool all_are(const ac_search *s, bool (*test)(float)) {
    AC_FOR_SET (tensor, s->wanted)
        for (size_t at = 0, count = ac_tensor_elements(&s->scene->view, tensor); at < count; at++)
            if (is_judged(s->scene, tensor, at) && !test(s->scene->got.at[tensor][at]))
                return false;
    return true;
}

static bool is_on_grid(const ac_scene *scene, ac_tensor_id tensor, const ac_format *format) {
    int64_t telling = 0;
    for (size_t at = 0, count = ac_tensor_elements(&scene->view, tensor); at < count; at++) {
        const double got = scene->got.at[tensor][at], value = scene->truth.value[tensor][at];
        if (!is_judged(scene, tensor, at) || !isfinite(got))
            continue;
        if (ac_format_quantise(format, got) != got)
            return false;
        telling += ac_format_quantise(format, value) !=
                   ac_dtype_round(scene->truth.precision.stored[tensor], value);
    }
    return telling >=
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

void ac_read_contents(ac_search *s) {
    if (all_are(s, ac_is_unwritten))
        ac_search_accept(s, ac_search_say(s, "never written"),
                         AC_SAY("every element still has the bits that it had before the call"));

    read_grid(s);
    read_bits(s);
}

/* Of the elements that fail: whether all are of one kind, and which rows and channels have any. */
static bool failures_are(const ac_scene *scene, ac_tensor_id tensor, bool (*test)(float),
                         bool *nonzero) {
    for (size_t at = 0, count = ac_tensor_elements(&scene->view, tensor); at < count; at++) {
        const float got = scene->got.at[tensor][at];
        const double value = scene->truth.value[tensor][at];
        if (!is_judged(scene, tensor, at) || got == value ||
            fabs(got - value) <= AC_MAX_Z * scene->truth.sigma[tensor][at])
            continue;
        if (!test(got))
            return false;
        *nonzero |= value != 0;
    }
    return scene->failed[tensor] <= AC_GATE_MAX;
}

void ac_read_gaps(ac_search *s) {
    bool unwritten = true, zeros = true, nonzero = false;
    AC_FOR_SET (tensor, s->wanted) {
        unwritten = unwritten && failures_are(s->scene, tensor, ac_is_unwritten, &nonzero);
        zeros = zeros && failures_are(s->scene, tensor, is_zero, &(bool){0});
    }
    if (all_are(s, is_zero))
        ac_search_accept(s, ac_search_say(s, "all zeros"), NULL);
    else if (unwritten)
        ac_search_accept(
            s,
            ac_search_say(
                s,
                nonzero
                    ? "left unwritten in part"
                    : "left unwritten where the right value is 0, as for a key that no query sees"),
            ac_search_where(s));
    else if (zeros)
        ac_search_accept(s, ac_search_say(s, "zero in part, and right elsewhere"),
                         ac_search_where(s));
}
