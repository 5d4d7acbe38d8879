/* A qualification package: a result folder with a statement, the device's details and checksums. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

/* Takes away what would make an earlier package pass for that of a run which then does not finish.
 */
void ac_package_unseal(const char *folder);

/* Adds those three files to a folder that has the reports of `results`. */
bool ac_package_seal(const char *folder, const json_t *results, GError **error);

/* Adds a sentence for each file that is missing or edited. It fails if the folder is no
 * package at all. */
bool ac_package_inspect(const char *folder, GPtrArray *problems, GError **error);

/* Whether a case is a skip that does not fail its claim: it failed no gate, and all zeros would
 * have, but its declaration leaves O inconclusive. Profiles admit habits that do that. */
bool ac_package_tolerates(const json_t *record);

/* Whether a claim is met. Appends how many of its cases passed, as in "21 of 21 cases". */
bool ac_package_meets(const json_t *results, const json_t *claim, GString *counts);

/* The claimed options of each choice, in words that the caller frees; empty if there are none. */
char *ac_package_options(const json_t *qualification);

/* A line for the options and one for each claim, if the results have any. */
void ac_package_describe(const json_t *results, GString *text);

void ac_format_statement(const json_t *results, const char *results_sha256, GString *text);
