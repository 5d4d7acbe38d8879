#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

static ac_digest in_hex(XXH128_hash_t hash) {
    ac_digest digest;
    snprintf(digest.hex, sizeof digest.hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return digest;
}

ac_digest ac_digest_of(const void *data, size_t bytes) {
    return in_hex(XXH3_128bits(data, bytes));
}

ac_digester *ac_digester_new(void) {
    ac_digester *digester = XXH3_createState();
    XXH3_128bits_reset(digester);
    return digester;
}

void ac_digester_add(ac_digester *digester, const void *data, size_t bytes) {
    XXH3_128bits_update(digester, data, bytes);
}

ac_digest ac_digester_finish(ac_digester *digester) {
    const XXH128_hash_t hash = XXH3_128bits_digest(digester);
    XXH3_freeState(digester);
    return in_hex(hash);
}

char *ac_file_sha256(const char *path, GError **error) {
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, FALSE, error);
    g_autoptr(GBytes) bytes = file ? g_mapped_file_get_bytes(file) : NULL;
    return bytes ? g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, bytes) : NULL;
}
