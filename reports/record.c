#include "reports/record.h"

#include "base/text.h"
#include "reports/blind_spots.h"

#include <math.h>
#include <string.h>

json_t *ac_json_text(const char *text) {
    if (!text)
        return json_null();
    g_autofree char *printable = ac_printable(text);
    return json_string(printable);
}

json_t *ac_json_real(double x) {
    return isfinite(x) ? json_real(x) : json_string(isnan(x) ? "nan" : x > 0 ? "inf" : "-inf");
}

const char *ac_record_text(const json_t *record, const char *key) {
    const char *text = json_string_value(json_object_get(record, key));
    return text ? text : "";
}

double ac_record_real(const json_t *record, const char *key) {
    const json_t *value = json_object_get(record, key);
    if (json_is_string(value))
        return g_ascii_strtod(json_string_value(value), NULL);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

char *ac_record_words(const json_t *record, const char *key) {
    GString *text = g_string_new(NULL);
    size_t index = 0;
    const json_t *word = NULL;
    json_array_foreach (json_object_get(record, key), index, word)
        if (json_is_string(word))
            g_string_append_printf(text, "%s%s", index ? ", " : "", json_string_value(word));
        else
            g_string_append_printf(text, "%s%.0f", index ? ", " : "", json_number_value(word));
    return g_string_free(text, FALSE);
}

double ac_record_largest(const json_t *record, const char *key) {
    double largest = NAN;
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        largest = fmax(largest, ac_record_real(tensor, key));
    return largest;
}

double ac_record_used(const json_t *record) {
    double used = NAN;
    const char *name = NULL;
    json_t *t = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, t) {
        used = fmax(used, ac_record_real(t, "nonfinite") > 0 ? INFINITY : 0);
        used = fmax(used, ac_record_real(t, "max_z") / ac_record_real(t, "max_z_limit"));
        used = fmax(used, ac_record_real(t, "rms") / ac_record_real(t, "rms_limit"));
        /* A gain fails only if it is also significant. */
        used =
            fmax(used, fmin(fabs(ac_record_real(t, "gain")) / ac_record_real(t, "gain_limit"),
                            fabs(ac_record_real(t, "gain_t")) / ac_record_real(t, "gain_t_limit")));
    }
    return used;
}

double ac_record_median(const json_t *record, const char *pass) {
    return ac_record_real(json_object_get(json_object_get(record, "passes"), pass),
                          "median_seconds");
}

char *ac_record_declared(const json_t *pass) {
    GString *text = g_string_new(ac_record_text(pass, "class"));
    if (ac_record_real(pass, "partials") > 0)
        g_string_append_printf(text, " with %.0f partials", ac_record_real(pass, "partials"));
    if (*ac_record_text(pass, "habits"))
        g_string_append_printf(text, ", habits %s", ac_record_text(pass, "habits"));
    if (*ac_record_text(pass, "quantized"))
        g_string_append_printf(text, ", quantized %s", ac_record_text(pass, "quantized"));
    return g_string_free(text, FALSE);
}

void ac_record_tally(json_t *counts, const char *key) {
    const json_int_t count = json_integer_value(json_object_get(counts, key));
    json_object_set_new(counts, key, json_integer(count + 1));
}

void ac_record_rule(json_t *record, const char *status, const char *cause, char *reason) {
    json_object_update_new(record, json_pack("{ss ss so}", "status", status, "cause", cause,
                                             "reason", ac_json_text(reason)));
    g_free(reason);
}

void ac_record_note(json_t *record, const char *format, ...) {
    g_autoptr(GString) note = g_string_new(ac_record_text(record, "note"));
    va_list args;
    va_start(args, format);
    g_string_append_vprintf(g_string_append(note, note->len ? "; " : ""), format, args);
    va_end(args);
    json_object_set_new(record, "note", ac_json_text(note->str));
}

bool ac_record_is(const json_t *record, const char *status) {
    return !strcmp(ac_record_text(record, "status"), status);
}

bool ac_record_lists(const json_t *record, const char *key, const char *word) {
    size_t index = 0;
    const json_t *item = NULL;
    json_array_foreach (json_object_get(record, key), index, item)
        if (!g_strcmp0(json_string_value(item), word))
            return true;
    return false;
}

const char *ac_record_label(const json_t *record) {
    return ac_record_is(record, "failed")   ? "FAIL"
           : ac_record_is(record, "passed") ? "PASS"
                                            : "SKIP";
}

const char *ac_record_title(const json_t *record) {
    return ac_record_text(record, *ac_record_text(record, "file") ? "file" : "case");
}

static void describe_failure(const char *name, const json_t *tensor, GString *text) {
    const char *gate = ac_record_text(tensor, "failed_gate");
    const json_t *worst = json_object_get(tensor, "worst");
    const double count = ac_record_real(tensor, "elements"), got = ac_record_real(worst, "got");
    g_autofree char *index = ac_record_words(worst, "index");
    g_string_append_printf(text, "%s[%s]: got %.9g (%a), expected %.9g, sigma %.3g, z = %.3g; ",
                           name, index, got, got, ac_record_real(worst, "expected"),
                           ac_record_real(worst, "sigma"), ac_record_real(worst, "z"));
    if (!strcmp(gate, "non-finite") && isfinite(got))
        g_string_append_printf(
            text,
            "the NaN in the input is hidden; %.0f of %.0f are wrongly finite, or wrongly not\n",
            ac_record_real(tensor, "nonfinite"), count);
    else if (!strcmp(gate, "non-finite"))
        g_string_append_printf(text, "%.0f of %.0f are NaN, infinite or never written\n",
                               ac_record_real(tensor, "nonfinite"), count);
    else if (!strcmp(gate, "max"))
        g_string_append_printf(text, "%.0f of %.0f are over the limit\n",
                               ac_record_real(tensor, "over"), count);
    else if (!strcmp(gate, "rms"))
        g_string_append(text, "no one element is over, but all have lost precision\n");
    else
        g_string_append_printf(text, "no one element is over, but all are too %s\n",
                               ac_record_real(tensor, "gain") < 0 ? "small" : "large");
}

static void describe_owner(const char *name, const json_t *owner, GString *text) {
    g_autofree char *index = ac_record_words(owner, "index");
    g_autofree char *ranks = ac_record_words(owner, "failing_ranks");
    g_autofree char *place =
        json_object_get(owner, "dcp")
            ? g_strdup_printf("dcp %.0f", ac_record_real(owner, "dcp"))
            : g_strdup_printf("ring %.0f, Ulysses %.0f", ac_record_real(owner, "ring"),
                              ac_record_real(owner, "ulysses"));
    g_string_append_printf(text, "  that is %s[%s] on rank %.0f (%s)%s%s\n", name, index,
                           ac_record_real(owner, "rank"), place,
                           *ranks ? "; ranks with such elements: " : "", ranks);
}

static void describe_figures(const char *name, const json_t *tensor, GString *text) {
    g_string_append_printf(text, "%-5s max |z| %-8.3g (limit %g)  rms %-8.3g (limit %.3g)", name,
                           ac_record_real(tensor, "max_z"), ac_record_real(tensor, "max_z_limit"),
                           ac_record_real(tensor, "rms"), ac_record_real(tensor, "rms_limit"));
    if (json_object_get(tensor, "gain")) {
        const double gain = ac_record_real(tensor, "gain"), t = ac_record_real(tensor, "gain_t");
        g_string_append_printf(text, fabs(gain) < 1000 ? "  gain %+.2f u" : "  gain %+.3g u", gain);
        g_string_append_printf(text, " (limit %.2f),  ", ac_record_real(tensor, "gain_limit"));
        /* Past that, t says only that the gain is certain. */
        g_string_append_printf(text, fabs(t) < 1000 ? "t %.1f" : "|t| over 1000", t);
    }
    if (*ac_record_text(tensor, "failed_gate"))
        g_string_append_printf(text, "  FAILS %s", ac_record_text(tensor, "failed_gate"));
    if (json_is_true(json_object_get(tensor, "inconclusive")))
        g_string_append(text, "  inconclusive");
    if (json_object_get(tensor, "waived_heads"))
        g_string_append_printf(text, " in %.0f of %.0f heads",
                               ac_record_real(tensor, "waived_heads"),
                               ac_record_real(tensor, "heads"));
    g_string_append_c(text, '\n');
}

static void describe_passes(const json_t *record, const char *indent, GString *text) {
    const char *name = NULL;
    json_t *pass = NULL;
    json_object_foreach (json_object_get(record, "passes"), name, pass) {
        g_autofree char *declared = ac_record_declared(pass);
        g_string_append_printf(text, "%s%s: judged as %s", indent, name, declared);
        if (json_object_get(pass, "median_seconds"))
            g_string_append_printf(text, "; median %.3g ms", 1e3 * ac_record_median(record, name));
        if (*ac_record_text(pass, "tightest"))
            g_string_append_printf(text, "; tightest class met: %s",
                                   ac_record_text(pass, "tightest"));
        g_string_append_c(text, '\n');
    }
}

static void describe_limits(const json_t *record, const char *indent, GString *text) {
    const char *name = NULL;
    json_t *tensor = NULL;
    bool bounded = false;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        bounded |= json_is_true(json_object_get(tensor, "upper_bounds"));
    if (bounded)
        g_string_append_printf(text,
                               "%sit passed a smaller budget than its class allows, so max |z| "
                               "and rms are upper bounds\n",
                               indent);
    const json_t *sample = json_object_get(record, "sample");
    g_autofree char *sums = ac_record_words(sample, "not_judged");
    if (sample)
        g_string_append_printf(text, "%ssampled: %.0f query rows of each head were judged\n",
                               indent, ac_record_real(sample, "rows"));
    if (*sums)
        g_string_append_printf(text, "%ssummed over every query, so not judged: %s\n", indent,
                               sums);
}

static void describe_diagnosis(const json_t *record, const char *indent, GString *text) {
    enum { MOST_ALIKE = 3 };
    const json_t *diagnosis = json_object_get(record, "diagnosis"), *alike = NULL;
    const char *cause = ac_record_text(diagnosis, "cause");
    const char *detail = ac_record_text(diagnosis, "detail");
    if (!*cause)
        return;
    g_string_append_printf(text, "%sdiagnosis: %s%s%s\n", indent, cause, *detail ? " " : "",
                           detail);
    size_t index = 0;
    json_array_foreach (json_object_get(diagnosis, "alike"), index, alike)
        if (index < MOST_ALIKE && json_is_string(alike))
            g_string_append_printf(text, "%sthis case cannot tell that from: %s\n", indent,
                                   json_string_value(alike));
}

void ac_record_describe(const json_t *record, const char *indent, GString *text) {
    if (*ac_record_text(record, "file"))
        g_string_append_printf(text, "%scase: %s\n", indent, ac_record_text(record, "case"));
    describe_diagnosis(record, indent, text);
    g_auto(GStrv) reason = g_strsplit(ac_record_text(record, "reason"), "\n", -1);
    for (char **line = reason; *line; line++)
        g_string_append_printf(text, "%s%s\n", indent, *line);
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor) {
        const json_t *owner = json_object_get(json_object_get(tensor, "worst"), "owner");
        if (*ac_record_text(tensor, "failed_gate"))
            describe_failure(name, tensor, g_string_append(text, indent));
        if (*ac_record_text(tensor, "where"))
            g_string_append_printf(text, "%s  in %s\n", indent, ac_record_text(tensor, "where"));
        if (*ac_record_text(tensor, "failed_gate") && owner)
            describe_owner(name, owner, g_string_append(text, indent));
    }
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        describe_figures(name, tensor, g_string_append(text, indent));
    g_autofree char *blind_spot = ac_blind_spot_of_case(record);
    if (*blind_spot)
        g_string_append_printf(text, "%s%s\n", indent, blind_spot);
    describe_passes(record, indent, text);
    describe_limits(record, indent, text);
    g_autofree char *absent = ac_record_words(record, "absent");
    if (*absent)
        g_string_append_printf(text, "%sabsent, so not judged: %s\n", indent, absent);
    if (*ac_record_text(record, "note"))
        g_string_append_printf(text, "%s%s\n", indent, ac_record_text(record, "note"));
    if (*ac_record_text(record, "kept"))
        g_string_append_printf(text, "%soutputs: %s\n", indent, ac_record_text(record, "kept"));
    if (ac_record_is(record, "failed") && *ac_record_text(record, "repro"))
        g_string_append_printf(text, "%sreproduce: %s\n", indent, ac_record_text(record, "repro"));
}

void ac_record_print(json_t *record, FILE *stream) {
    g_autoptr(GString) text = g_string_new(NULL);
    ac_record_describe(record, "", text);
    g_autoptr(json_t) copy = json_copy(record);
    json_object_set_new(copy, "text", json_string(text->str));
    json_dumpf(copy, stream, JSON_COMPACT);
    fputc('\n', stream);
    fflush(stream);
}
