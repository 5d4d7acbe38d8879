#include "harness/worker/buffer.h"

#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

/* Both are multiples of any page size. */
enum { GUARD = 1 << 16, FENCE = 1 << 24 };

static ac_shape shape_of(const ac_buffer *buffer) {
    const int64_t *n = buffer->spec->tensor.shape;
    return (ac_shape){{n[0], n[1], n[2], n[3]}};
}

static size_t position(const ac_buffer *buffer, size_t element) {
    const ac_shape at = ac_shape_index(shape_of(buffer), element);
    return buffer->origin +
           (size_t)(buffer->spec->element_bytes *
                    ac_offset(&buffer->spec->tensor, at.n[0], at.n[1], at.n[2], at.n[3]));
}

static char *map(const ac_buffer *buffer) {
    char *memory = mmap(NULL, buffer->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    if (!mprotect(memory + buffer->begin, buffer->end - buffer->begin, PROT_READ | PROT_WRITE))
        return memory;
    munmap(memory, buffer->size);
    return NULL;
}

bool ac_buffer_init(ac_buffer *buffer, const ac_wire_tensor *spec) {
    *buffer = (ac_buffer){.spec = spec, .begin = FENCE, .origin = FENCE + GUARD};
    const size_t last = position(buffer, ac_shape_count(shape_of(buffer)) - 1);
    buffer->end = (last / GUARD + 2) * GUARD;
    buffer->size = buffer->end + FENCE;
    buffer->live = map(buffer);
    buffer->shadow = map(buffer);
    if (buffer->live && buffer->shadow)
        ac_buffer_poison(buffer);
    return buffer->live && buffer->shadow;
}

void ac_buffer_clear(ac_buffer *buffer) {
    if (buffer->live)
        munmap(buffer->live, buffer->size);
    if (buffer->shadow)
        munmap(buffer->shadow, buffer->size);
    *buffer = (ac_buffer){0};
}

void ac_buffer_poison(const ac_buffer *buffer) {
    uint32_t word = buffer->spec->poison;
    for (int bytes = buffer->spec->element_bytes; bytes < 4; bytes *= 2)
        word |= word << 8 * bytes;
    for (size_t at = buffer->begin; at < buffer->end; at += sizeof word)
        memcpy(buffer->live + at, &word, sizeof word);
    memcpy(buffer->shadow + buffer->begin, buffer->live + buffer->begin,
           buffer->end - buffer->begin);
}

/* How many consecutive elements lie side by side. */
static size_t run_length(const ac_buffer *buffer) {
    const ac_tensor *t = &buffer->spec->tensor;
    return t->strides[3] == 1 ? (size_t)t->shape[3] : 1;
}

static void transfer(const ac_buffer *buffer, char *dense, bool inward) {
    const size_t run = run_length(buffer), width = (size_t)buffer->spec->element_bytes;
    for (size_t element = 0; element < ac_shape_count(shape_of(buffer)); element += run) {
        const size_t at = position(buffer, element);
        if (inward)
            memcpy(buffer->live + at, dense + element * width, run * width);
        else if (dense)
            memcpy(dense + element * width, buffer->live + at, run * width);
        memcpy(buffer->shadow + at, buffer->live + at, run * width);
    }
}

void ac_buffer_write(const ac_buffer *buffer, char *dense) {
    transfer(buffer, dense, true);
}

void ac_buffer_accept(const ac_buffer *buffer, char *dense) {
    transfer(buffer, dense, false);
}

/* Names the byte by the nearest element at or below it. */
static ac_pass_status describe(const ac_buffer *buffer, size_t byte, char *message) {
    const char *name = buffer->spec->name;
    if (byte < buffer->origin) {
        snprintf(message, AC_WIRE_TEXT, "wrote out of bounds, %zu bytes before %s",
                 buffer->origin - byte, name);
        return AC_PASS_OUT_OF_BOUNDS;
    }
    size_t nearest = 0, distance = SIZE_MAX;
    for (size_t element = 0; element < ac_shape_count(shape_of(buffer)); element++) {
        const size_t at = position(buffer, element);
        if (at <= byte && byte - at < distance) {
            nearest = element;
            distance = byte - at;
        }
    }
    const ac_shape at = ac_shape_index(shape_of(buffer), nearest);
    const size_t width = (size_t)buffer->spec->element_bytes;
    char element[128];
    snprintf(element, sizeof element, "%s[%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]",
             name, at.n[0], at.n[1], at.n[2], at.n[3]);
    if (distance < width) {
        snprintf(message, AC_WIRE_TEXT, "changed its input %s", element);
        return AC_PASS_CHANGED_INPUT;
    }
    snprintf(message, AC_WIRE_TEXT, "wrote out of bounds, at element +%zu from %s",
             distance / width, element);
    return AC_PASS_OUT_OF_BOUNDS;
}

ac_pass_status ac_buffer_verify(const ac_buffer *buffer, char *message) {
    size_t byte = buffer->begin;
    if (!memcmp(buffer->live + byte, buffer->shadow + byte, buffer->end - byte))
        return AC_PASS_DONE;
    while (byte + 1 < buffer->end && buffer->live[byte] == buffer->shadow[byte])
        byte++;
    return describe(buffer, byte, message);
}
