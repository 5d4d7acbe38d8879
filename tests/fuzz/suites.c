#include "cases/suite.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

/* In place of GLib's, which leaks its table on purpose each time that it grows. */
const char *g_intern_string(const char *text) {
    static GStringChunk *texts;
    texts = texts ? texts : g_string_chunk_new(1024);
    return text ? g_string_chunk_insert_const(texts, text) : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const int file = memfd_create("suite", 0);
    g_assert_true(write(file, data, size) == (ssize_t)size);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) entries = ac_suite_load(path, &error);
    close(file);
    if (entries)
        check_round_trip(&g_array_index(entries, ac_suite_entry, entries->len - 1).c);
    else
        check_refusal(error);
    return 0;
}
