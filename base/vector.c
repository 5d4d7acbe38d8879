#include "base/vector.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, LARGE = 2 * HUGE_PAGE };

void *ac_array_try_new(size_t count, size_t size) {
    gsize bytes = 0;
    void *memory = NULL;
    const gboolean counted = g_size_checked_mul(&bytes, MAX(count, 1), size);
    const size_t alignment = bytes < LARGE ? CACHE_LINE : HUGE_PAGE;
    if (!counted || posix_memalign(&memory, alignment, bytes))
        return NULL;
    /* Only a hint. Faulting in small pages costs more than filling them. */
    if (alignment == HUGE_PAGE)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void *ac_array_new(size_t count, size_t size) {
    void *memory = ac_array_try_new(count, size);
    if (!memory)
        g_error("there is no memory for %zu elements", count);
    return memory;
}

double *ac_zeros(size_t count) {
    char *memory = (char *)ac_doubles(count);
    const size_t bytes = count * sizeof(double);
    /* Pages that are given back read as zeros, and cost nothing until some thread writes to them.
     */
    size_t lazy = bytes < LARGE ? 0 : bytes / HUGE_PAGE * HUGE_PAGE;
    if (lazy && madvise(memory, lazy, MADV_DONTNEED))
        lazy = 0;
    memset(memory + lazy, 0, bytes - lazy);
    return (double *)memory;
}

AC_VECTORISED bool ac_all_within(const float *x, int64_t count, float most) {
    int others = 0;
    for (int64_t at = 0; at < count; at++)
        others |= !(fabsf(x[at]) <= most);
    return !others;
}

int ac_compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}
