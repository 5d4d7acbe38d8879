#include "harness/worker/buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* glibc names it from 2.35 on. Linux before 5.14 refuses it, which does no harm. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* Poison at each end; no access beyond the ends. */
enum { END_GUARD = AC_GUARD_BYTES, FENCE = AC_BUFFER_FENCE, HUGE_PAGE = 1 << 21 };

size_t ac_buffer_position(const ac_wire_tensor *spec, size_t element) {
    const ac_shape at = ac_shape_index(ac_buffer_shape(spec), element);
    const int64_t offset =
        spec->offset + ac_offset(&spec->tensor, at.n[0], at.n[1], at.n[2], at.n[3]);
    return FENCE + (size_t)(offset * spec->element_bytes);
}

void *ac_buffer_data(const ac_buffer *buffer, const ac_wire_tensor *spec) {
    return buffer->live + ac_buffer_position(spec, 0);
}

static int by_begin(const void *left, const void *right) {
    const ac_extent *a = left, *b = right;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

/* Widens the bytes to whole pages, and joins them to the last extent if they reach it. */
static void add_extent(ac_buffer *buffer, size_t begin, size_t end, size_t page) {
    const ac_extent pages = {begin / page * page, (end + page - 1) / page * page};
    ac_extent *last = buffer->extent_count ? &buffer->extents[buffer->extent_count - 1] : NULL;
    if (last && pages.begin >= last->begin && pages.begin <= last->end)
        last->end = pages.end > last->end ? pages.end : last->end;
    else
        buffer->extents[buffer->extent_count++] = pages;
}

static bool find_extents(ac_buffer *buffer) {
    size_t most = 2, last = FENCE;
    for (int i = 0; i < buffer->spec_count; i++)
        most += buffer->specs[i].owner == buffer->owner
                    ? (size_t)ac_shape_rows(ac_buffer_shape(&buffer->specs[i]))
                    : 0;
    if (!(buffer->extents = calloc(most, sizeof(ac_extent))))
        return false;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    add_extent(buffer, FENCE - END_GUARD, FENCE, page);
    for (const ac_wire_tensor *spec = buffer->specs; spec < buffer->specs + buffer->spec_count;
         spec++) {
        const size_t width = (size_t)spec->tensor.shape[3],
                     count = ac_shape_count(ac_buffer_shape(spec));
        const size_t span =
            ((width - 1) * (size_t)spec->tensor.strides[3] + 1) * (size_t)spec->element_bytes;
        for (size_t first = 0; spec->owner == buffer->owner && first < count; first += width) {
            const size_t at = ac_buffer_position(spec, first);
            add_extent(buffer, at - AC_ROW_GUARD, at + span + AC_ROW_GUARD, page);
            last = at + span > last ? at + span : last;
        }
    }
    add_extent(buffer, last, last + END_GUARD, page);
    qsort(buffer->extents, buffer->extent_count, sizeof(ac_extent), by_begin);
    const size_t unmerged = buffer->extent_count;
    buffer->extent_count = 0;
    for (size_t i = 0; i < unmerged; i++)
        add_extent(buffer, buffer->extents[i].begin, buffer->extents[i].end, page);
    buffer->size = last + FENCE;
    return true;
}

static char *map(const ac_buffer *buffer, char *over) {
    char *memory = mmap(over, buffer->size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (over ? MAP_FIXED : 0), -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    for (const ac_extent *e = buffer->extents; e < buffer->extents + buffer->extent_count; e++) {
        if (mprotect(memory + e->begin, e->end - e->begin, PROT_READ | PROT_WRITE)) {
            munmap(memory, buffer->size);
            return NULL;
        }
        /* Only hints: they save a fault for each page. */
        if (e->end - e->begin >= HUGE_PAGE)
            madvise(memory + e->begin, e->end - e->begin, MADV_HUGEPAGE);
        madvise(memory + e->begin, e->end - e->begin, MADV_POPULATE_WRITE);
    }
    return memory;
}

bool ac_buffer_init(ac_buffer *buffer, const ac_wire_tensor *specs, int spec_count, int owner,
                    ac_buffer *earlier) {
    *buffer = (ac_buffer){.specs = specs, .spec_count = spec_count, .owner = owner};
    if (!find_extents(buffer))
        return false;
    char *address = earlier->size == buffer->size ? earlier->live : NULL;
    if (address)
        earlier->live = NULL;
    ac_buffer_clear(earlier);
    if (!(buffer->live = map(buffer, address)))
        return false;
    ac_buffer_poison(buffer);
    return true;
}

void ac_buffer_clear(ac_buffer *buffer) {
    if (buffer->live)
        munmap(buffer->live, buffer->size);
    free(buffer->extents);
    *buffer = (ac_buffer){0};
}

uint32_t ac_buffer_poison_word(const ac_buffer *buffer) {
    const ac_wire_tensor *spec = &buffer->specs[buffer->owner];
    uint32_t word = spec->poison;
    for (int bytes = spec->element_bytes; bytes < 4; bytes *= 2)
        word |= word << 8 * bytes;
    return word;
}

void ac_buffer_poison(const ac_buffer *buffer) {
    const uint32_t word = ac_buffer_poison_word(buffer);
    for (const ac_extent *e = buffer->extents; e < buffer->extents + buffer->extent_count; e++) {
        uint32_t *words = (uint32_t *)(buffer->live + e->begin);
        for (size_t n = 0, count = (e->end - e->begin) / sizeof word; n < count; n++)
            words[n] = word;
    }
}

/* One of `in` and `out` is set. */
static void transfer(const ac_buffer *buffer, const ac_wire_tensor *spec, size_t first,
                     size_t count, const char *in, char *out) {
    const size_t row = (size_t)spec->tensor.shape[3], width = (size_t)spec->element_bytes;
    const size_t step = (size_t)spec->tensor.strides[3] * width, run = step == width ? row : 1;
    for (size_t n = 0; n < count; n++) {
        char *at = buffer->live + ac_buffer_position(spec, (first + n) * row);
        for (size_t e = n * row; e < (n + 1) * row; e += run, at += step) {
            if (in)
                memcpy(at, in + e * width, run * width);
            else if (out)
                memcpy(out + e * width, at, run * width);
        }
    }
}

void ac_buffer_write(const ac_buffer *buffer, const ac_wire_tensor *spec, size_t first,
                     size_t count, const char *dense) {
    transfer(buffer, spec, first, count, dense, NULL);
}

void ac_buffer_read(const ac_buffer *buffer, const ac_wire_tensor *spec, size_t first, size_t count,
                    char *dense) {
    transfer(buffer, spec, first, count, NULL, dense);
}
