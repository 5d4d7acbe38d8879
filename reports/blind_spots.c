#include "reports/blind_spots.h"

#include "base/vector.h"

#include <math.h>

#define LARGEST "the largest relative error that could have gone unseen is "

/* With two digits, rounded up, since it is a bound. */
static void append_percent(GString *text, double share) {
    const double percent = 100 * share;
    if (percent >= 1000) {
        g_string_append(text, "over 1000%");
        return;
    }
    const int decimals = 1 - (int)floor(log10(percent));
    g_string_append_printf(text, "%.*f%%", CLAMP(decimals, 0, 12),
                           ceil(percent * pow(10, decimals)) / pow(10, decimals));
}

char *ac_blind_spot_of_case(const json_t *record) {
    GString *text = g_string_new(NULL);
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor) {
        const double share = ac_record_real(tensor, "blind_spot");
        if (!ac_record_is(record, "passed") || !(share > 0))
            continue;
        g_string_append(text, text->len ? ", " : "blind spot: " LARGEST);
        append_percent(text, share);
        g_string_append_printf(text, " in %s", name);
    }
    return g_string_free(text, FALSE);
}

/* For each pass: the largest blind spot of O, or of the gradients that are conclusive. */
static GArray *sorted_shares(const json_t *records, bool gradients) {
    GArray *shares = g_array_new(FALSE, FALSE, sizeof(double));
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record) {
        double largest = 0;
        const char *name = NULL;
        json_t *tensor = NULL;
        json_object_foreach (json_object_get(record, "tensors"), name, tensor)
            if ((*name == 'd') == gradients &&
                !json_is_true(json_object_get(tensor, "inconclusive")))
                largest = fmax(largest, ac_record_real(tensor, "blind_spot"));
        if (largest > 0 && ac_record_is(record, "passed"))
            g_array_append_val(shares, largest);
    }
    g_array_sort(shares, ac_compare_doubles);
    return shares;
}

void ac_blind_spots_describe(const json_t *records, GString *text) {
    for (int gradients = 0; gradients < 2; gradients++) {
        g_autoptr(GArray) shares = sorted_shares(records, gradients);
        if (!shares->len)
            continue;
        g_string_append_printf(text, "blind spot in %s: " LARGEST,
                               gradients ? "the gradients" : "O");
        append_percent(text, g_array_index(shares, double, shares->len / 2));
        if (shares->len > 1) {
            g_string_append(text, " in the median pass, and ");
            append_percent(text, g_array_index(shares, double, shares->len - 1));
            g_string_append(text, " in the loosest");
        }
        g_string_append_c(text, '\n');
    }
}
