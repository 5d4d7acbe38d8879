#include "golden/cache.h"

#include "golden/layout.h"
#include "source_digest.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <utime.h>

/* An entry is an HDF5 file followed by a digest of its name and bytes. HDF5's own checksums leave
 * out its strings, and damage there can hang it. */

static char *entry_path(const ac_cache *cache, const ac_inputs *inputs, const ac_accuracy *accuracy,
                        bool without_reruns) {
    const ac_case unstored = ac_case_unstored(&inputs->c);
    g_autofree char *id = ac_case_id(&unstored);
    g_autofree char *habits = ac_accuracy_habits(accuracy);
    g_autofree char *classes = ac_accuracy_classes(accuracy);
    g_autofree char *partials = ac_accuracy_partials(accuracy);
    g_autofree char *quantized = ac_quantizers_text(accuracy->quantized);
    const ac_digest digest = ac_inputs_digest(inputs);
    g_autofree char *key =
        g_strjoin(" ", AC_SOURCE_DIGEST, id, digest.hex, classes, partials, habits,
                  quantized ? quantized : "none", without_reruns ? "without reruns" : NULL, NULL);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
    return g_strconcat(cache->folder, "/", hash, ".h5", NULL);
}

static void notify(const ac_cache *cache, char *message) {
    if (cache->notice)
        cache->notice(message);
    g_free(message);
}

static ac_digest seal(const char *path, const void *image, size_t size) {
    const ac_digest content = ac_digest_of(image, size);
    g_autofree char *both = g_strconcat(strrchr(path, '/'), content.hex, NULL);
    return ac_digest_of(both, strlen(both));
}

static bool load(const char *path, ac_golden *golden, GError **error) {
    g_autofree char *bytes = NULL;
    gsize size = 0;
    if (!g_file_get_contents(path, &bytes, &size, error))
        return false;
    const size_t image = size - MIN(size, (gsize)AC_DIGEST_LENGTH);
    const ac_digest digest = seal(path, bytes, image);
    if (strcmp(digest.hex, bytes + image) != 0)
        return ac_fail(error, AC_EXIT_USAGE, "its checksum is wrong");
    g_auto(ac_h5) file = ac_h5_open_image(bytes, image, error);
    return file >= 0 && ac_golden_read(golden, file, error);
}

typedef struct {
    char *path;
    int64_t bytes, used;
} entry;

static void entry_clear(gpointer data) {
    g_free(((entry *)data)->path);
}

static int by_last_use(gconstpointer left, gconstpointer right) {
    const entry *a = left, *b = right;
    return (a->used > b->used) - (a->used < b->used);
}

/* Only files that are named as ours, which takes in what a killed writer left. */
static GArray *list_entries(const char *folder) {
    GArray *entries = g_array_new(FALSE, FALSE, sizeof(entry));
    g_array_set_clear_func(entries, entry_clear);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        if (strspn(name, "0123456789abcdef") != 64 || !g_str_has_prefix(name + 64, ".h5"))
            continue;
        entry e = {.path = g_build_filename(folder, name, NULL)};
        GStatBuf status;
        if (!g_stat(e.path, &status)) {
            e.bytes = status.st_size;
            e.used = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        }
        /* One that another run is writing has a longer name, and must not be taken from under it.
         */
        const bool unfinished = name[strlen(".h5") + 64];
        if (unfinished && e.used / 1000 > g_get_real_time() - G_TIME_SPAN_HOUR)
            entry_clear(&e);
        else
            g_array_append_val(entries, e);
    }
    g_array_sort(entries, by_last_use);
    return entries;
}

/* Drops the least recently used entries until `bytes` more will fit. */
static void make_room(ac_cache *cache, int64_t bytes) {
    g_autoptr(GArray) entries = list_entries(cache->folder);
    int64_t total = bytes;
    for (guint i = 0; i < entries->len; i++)
        total += g_array_index(entries, entry, i).bytes;
    /* Going a little under, and looking again soon, keeps scans rare and notices other writers. */
    const int64_t margin = cache->max_bytes / 16;
    const int64_t target = cache->max_bytes - (total > cache->max_bytes ? margin : 0);
    for (guint i = 0; i < entries->len && total > target; i++) {
        const entry *e = &g_array_index(entries, entry, i);
        g_unlink(e->path);
        total -= e->bytes;
    }
    cache->room = bytes + MIN(cache->max_bytes - total, margin);
}

static bool store(ac_cache *cache, const char *path, const ac_golden *golden, GError **error) {
    GBytes *image = ac_golden_image(golden, error);
    if (!image)
        return false;
    gsize size = 0;
    g_autofree char *bytes = g_bytes_unref_to_data(image, &size);
    const ac_digest digest = seal(path, bytes, size);
    const int64_t total = (int64_t)size + AC_DIGEST_LENGTH;
    if (total > cache->max_bytes)
        return true;
    bytes = g_realloc(bytes, (size_t)total);
    memcpy(bytes + size, digest.hex, AC_DIGEST_LENGTH);
    if (g_mkdir_with_parents(cache->folder, 0777))
        return ac_fail(error, AC_EXIT_USAGE, "%s: %s", cache->folder, g_strerror(errno));
    if (total > cache->room)
        make_room(cache, total);
    cache->room -= total;
    return g_file_set_contents(path, bytes, total, error);
}

bool ac_cache_get(ac_cache *cache, const ac_inputs *inputs, const ac_accuracy *accuracy,
                  bool without_reruns, ac_golden *golden, GError **error) {
    *golden = (ac_golden){0};
    const ac_truth_request request = {.without_reruns = without_reruns, .watcher = cache->watcher};
    if (!cache->folder || !inputs->generated || inputs->c.rows)
        return ac_golden_make(golden, inputs, accuracy, AC_BY_FLOAT64, &request, error);

    g_autofree char *path = entry_path(cache, inputs, accuracy, without_reruns);
    g_autoptr(GError) trouble = NULL;
    if (load(path, golden, &trouble)) {
        golden->c = inputs->c;
        g_utime(path, NULL);
        return true;
    }
    if (!g_error_matches(trouble, G_FILE_ERROR, G_FILE_ERROR_NOENT) &&
        !g_error_matches(trouble, G_FILE_ERROR, G_FILE_ERROR_NOTDIR))
        notify(cache, g_strdup_printf("rebuilding the %s cache entry %s: %s",
                                      trouble->domain == G_FILE_ERROR ? "unreadable" : "damaged",
                                      path, trouble->message));
    g_clear_error(&trouble);
    ac_golden_clear(golden);
    if (!ac_golden_make(golden, inputs, accuracy, AC_BY_FLOAT64, &request, error))
        return false;
    if (!cache->unwritable && !store(cache, path, golden, &trouble)) {
        cache->unwritable = true;
        notify(cache, g_strdup_printf("goldens will not be cached: %s", trouble->message));
    }
    return true;
}
