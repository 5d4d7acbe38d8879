#include "base/vector.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

void *ac_array_try_new(size_t count, size_t size) {
    gsize bytes = 0;
    void *memory = NULL;
    const gboolean counted = g_size_checked_mul(&bytes, MAX(count, 1), size);
    const size_t alignment = bytes < 2 * (size_t)HUGE_PAGE ? CACHE_LINE : HUGE_PAGE;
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
    return memset(ac_doubles(count), 0, count * sizeof(double));
}

int ac_compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}
