#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

ac_digest ac_digest_of(const void *data, size_t bytes) {
    const XXH128_hash_t hash = XXH3_128bits(data, bytes);
    ac_digest digest;
    snprintf(digest.hex, sizeof digest.hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return digest;
}
