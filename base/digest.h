/* Fingerprints of data, to tell whether bits changed: XXH3-128, in hex. Not for security. */
#pragma once

#include <stddef.h>

enum { AC_DIGEST_LENGTH = 32 };

typedef struct {
    char hex[AC_DIGEST_LENGTH + 1];
} ac_digest;

ac_digest ac_digest_of(const void *data, size_t bytes);
