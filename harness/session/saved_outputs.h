/* Judges outputs that were saved in a file, with no kernel to run. */
#pragma once

#include "harness/session/declaration.h"
#include "harness/session/from_python.h"
#include "harness/session/reporter.h"

/* Reports the file's verdict. `program` begins the line that reproduces it. */
bool ac_saved_outputs_judge(const char *program, ac_reporter *reporter,
                            const ac_declaration *declared, ac_reading how, bool sample,
                            const char *path, GError **error);
