/* Fingerprints of data, to tell whether bits changed: XXH3-128, in hex. Not for security. */
#pragma once

#include <glib.h>

enum { AC_DIGEST_LENGTH = 32 };

typedef struct {
    char hex[AC_DIGEST_LENGTH + 1];
} ac_digest;

ac_digest ac_digest_of(const void *data, size_t bytes);

/* The same, of data that comes in pieces. Finishing frees the digester. */
typedef struct XXH3_state_s ac_digester;
ac_digester *ac_digester_new(void);
void ac_digester_add(ac_digester *digester, const void *data, size_t bytes);
ac_digest ac_digester_finish(ac_digester *digester);

/* For files that others check: a new string, or NULL if the file cannot be read. */
char *ac_file_sha256(const char *path, GError **error);
