#include "harness/worker/watch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A kernel's process loads no library of ours. */
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_COPIED_BYTES = 32 << 20 };

static size_t rows_of(const ac_wire_tensor *spec) {
    return (size_t)ac_shape_rows(ac_buffer_shape(spec));
}

bool ac_watch_init(ac_watch *watch, const ac_wire_tensor *spec) {
    *watch = (ac_watch){.row = malloc(ac_buffer_row_bytes(spec))};
    if (ac_wire_tensor_bytes(spec) <= MOST_COPIED_BYTES)
        watch->copy = malloc(ac_wire_tensor_bytes(spec));
    else
        watch->hashes = calloc(rows_of(spec), sizeof(uint64_t));
    return watch->row && (watch->copy || watch->hashes);
}

void ac_watch_clear(ac_watch *watch) {
    free(watch->copy);
    free(watch->hashes);
    free(watch->row);
    *watch = (ac_watch){0};
}

static uint64_t hash_row(const ac_watch *watch, const ac_buffer *buffer, const ac_wire_tensor *spec,
                         size_t row) {
    ac_buffer_read(buffer, spec, row, 1, watch->row);
    return XXH3_64bits(watch->row, ac_buffer_row_bytes(spec));
}

void ac_watch_accept(ac_watch *watch, const ac_buffer *buffer, const ac_wire_tensor *spec) {
    watch->filled = true;
    if (watch->copy)
        ac_buffer_read(buffer, spec, 0, rows_of(spec), watch->copy);
    for (size_t row = 0; watch->hashes && row < rows_of(spec); row++)
        watch->hashes[row] = hash_row(watch, buffer, spec, row);
}

/* An element, and where it is in the buffer. With only a hash, it stands for its whole row. */
typedef struct {
    const ac_wire_tensor *spec;
    size_t element, position;
    bool whole_row;
} place;

static place first_change(const ac_watch *watch, const ac_buffer *buffer,
                          const ac_wire_tensor *spec) {
    const size_t bytes = ac_buffer_row_bytes(spec), width = (size_t)spec->element_bytes;
    for (size_t row = 0; watch->filled && watch->row && row < rows_of(spec); row++) {
        size_t byte = 0;
        if (watch->copy) {
            ac_buffer_read(buffer, spec, row, 1, watch->row);
            if (!memcmp(watch->row, watch->copy + row * bytes, bytes))
                continue;
            while (watch->row[byte] == watch->copy[row * bytes + byte])
                byte++;
        } else if (hash_row(watch, buffer, spec, row) == watch->hashes[row]) {
            continue;
        }
        const size_t element = (row * bytes + byte) / width;
        return (place){spec, element, ac_buffer_position(spec, element), !watch->copy};
    }
    return (place){.position = SIZE_MAX};
}

static char poison_at(uint32_t word, size_t byte) {
    return (char)(word >> 8 * (byte % sizeof word));
}

/* How many of these bytes of the buffer are not poison. */
static size_t count_filled(const ac_buffer *buffer, uint32_t word, size_t begin, size_t end) {
    enum { LANES = 64 };
    char pattern[LANES];
    size_t count = 0, at = begin;
    for (size_t n = 0; n < LANES && end - begin >= LANES; n++)
        pattern[n] = poison_at(word, begin + n);
    for (; at + LANES <= end; at += LANES) {
        unsigned char some = 0;
        for (size_t n = 0; n < LANES; n++)
            some += buffer->live[at + n] != pattern[n];
        count += some;
    }
    for (; at < end; at++)
        count += buffer->live[at] != poison_at(word, at);
    return count;
}

/* Counts the bytes of a tensor's elements that are not poison; or with `erase`, makes them so. */
static size_t visit_elements(const ac_buffer *buffer, const ac_wire_tensor *spec, bool erase) {
    const uint32_t word = ac_buffer_poison_word(buffer);
    /* Along a stride of zero, one element stands for all. */
    ac_wire_tensor distinct = *spec;
    for (int axis = 0; axis < 4; axis++)
        distinct.tensor.shape[axis] = spec->tensor.strides[axis] ? spec->tensor.shape[axis] : 1;
    const size_t row = (size_t)distinct.tensor.shape[3], width = (size_t)spec->element_bytes;
    const size_t step = (size_t)spec->tensor.strides[3] * width, run = step == width ? row : 1;
    size_t count = 0;
    for (size_t first = 0; first < rows_of(&distinct) * row; first += row) {
        for (size_t e = 0, at = ac_buffer_position(&distinct, first); e < row;
             e += run, at += step) {
            count += count_filled(buffer, word, at, at + run * width);
            for (size_t byte = at; erase && byte < at + run * width; byte++)
                buffer->live[byte] = poison_at(word, byte);
        }
    }
    return count;
}

static size_t visit_tensors(const ac_watch *watches, const ac_buffer *buffer, bool erase) {
    size_t count = 0;
    /* Another tensor that begins where the owner does is a part of it. */
    for (int i = 0; i < buffer->spec_count; i++)
        if (buffer->specs[i].owner == buffer->owner && watches[i].filled &&
            (i == buffer->owner || buffer->specs[i].offset))
            count += visit_elements(buffer, &buffer->specs[i], erase);
    return count;
}

/* The first byte that should be poison and is not, or SIZE_MAX. There is one if the buffer has more
 * bytes that are not poison than its tensors have, and it is what is left once those are erased. */
static size_t first_stray(const ac_watch *watches, const ac_buffer *buffer) {
    const uint32_t word = ac_buffer_poison_word(buffer);
    const ac_extent *end = buffer->extents + buffer->extent_count;
    size_t filled = 0;
    for (const ac_extent *e = buffer->extents; e < end; e++)
        filled += count_filled(buffer, word, e->begin, e->end);
    if (filled == visit_tensors(watches, buffer, false))
        return SIZE_MAX;
    visit_tensors(watches, buffer, true);
    for (const ac_extent *e = buffer->extents; e < end; e++)
        for (size_t byte = e->begin; byte < e->end; byte++)
            if (buffer->live[byte] != poison_at(word, byte))
                return byte;
    return SIZE_MAX;
}

/* The nearest element at or below a byte. */
static place element_before(const ac_buffer *buffer, size_t byte) {
    place found = {&buffer->specs[buffer->owner], 0, 0, false};
    for (const ac_wire_tensor *spec = buffer->specs; spec < buffer->specs + buffer->spec_count;
         spec++) {
        const size_t count =
            spec->owner == buffer->owner ? ac_shape_count(ac_buffer_shape(spec)) : 0;
        for (size_t e = 0; e < count; e++) {
            const size_t at = ac_buffer_position(spec, e);
            found = at <= byte && at > found.position ? (place){spec, e, at, false} : found;
        }
    }
    return found;
}

/* `byte` is in the element, or after it. */
static ac_pass_status describe(place where, size_t byte, char *message) {
    const ac_shape at = ac_shape_index(ac_buffer_shape(where.spec), where.element);
    const size_t beyond = (byte - where.position) / (size_t)where.spec->element_bytes;
    char last[32] = ":", element[128];
    if (!where.whole_row)
        snprintf(last, sizeof last, "%" PRId64, at.n[3]);
    snprintf(element, sizeof element, "%s[%" PRId64 ", %" PRId64 ", %" PRId64 ", %s]",
             where.spec->name, at.n[0], at.n[1], at.n[2], last);
    if (!beyond) {
        snprintf(message, AC_WIRE_TEXT, "changed its input %s", element);
        return AC_PASS_CHANGED_INPUT;
    }
    snprintf(message, AC_WIRE_TEXT, "wrote out of bounds, at element +%zu from %s", beyond,
             element);
    return AC_PASS_OUT_OF_BOUNDS;
}

ac_pass_status ac_watch_verify(const ac_watch *watches, const ac_buffer *buffer, char *message) {
    place changed = {.position = SIZE_MAX};
    for (int i = 0; i < buffer->spec_count; i++) {
        if (buffer->specs[i].owner != buffer->owner)
            continue;
        const place own = first_change(&watches[i], buffer, &buffer->specs[i]);
        changed = own.position < changed.position ? own : changed;
    }
    const size_t stray = first_stray(watches, buffer);
    if (changed.spec && changed.position < stray)
        return describe(changed, changed.position, message);
    if (stray == SIZE_MAX)
        return AC_PASS_DONE;
    if (stray >= AC_BUFFER_FENCE)
        return describe(element_before(buffer, stray), stray, message);
    snprintf(message, AC_WIRE_TEXT, "wrote out of bounds, %zu bytes before %s",
             AC_BUFFER_FENCE - stray, buffer->specs[buffer->owner].name);
    return AC_PASS_OUT_OF_BOUNDS;
}
