#include "cases/corner.h"

#include "attncheck/kernel.h"
#include "base/text.h"

const ac_corner ac_corners[] = {
    {AC_CORNER_NONPOSITIVE_SCALE, "nonpositive-scale", "a scale that is not positive"},
    {AC_CORNER_EMPTY_ROWS, "empty-rows", "a row with no keys"},
    {AC_CORNER_NAN_PADDING, "nan-padding", "NaN or a huge value in padding"},
    {0},
};

bool ac_corners_parse(const char *names, uint32_t *bits, GError **error) {
    const char *known[G_N_ELEMENTS(ac_corners)];
    for (size_t i = 0; i < G_N_ELEMENTS(ac_corners); i++)
        known[i] = ac_corners[i].name;
    g_auto(GStrv) words = g_strsplit_set(names, ", ", -1);
    for (char **word = words; *word; word++) {
        int index = 0;
        if (!**word)
            continue;
        if (!ac_parse_choice(g_strdelimit(*word, "_", '-'), known, &index, error))
            return false;
        *bits |= ac_corners[index].bit;
    }
    return true;
}
