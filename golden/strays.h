/* What a capture holds outside its layout. To ignore a mask or a gradient that was saved in the
 * wrong place would give a verdict on another problem than its author meant. */
#pragma once

#include "cases/inputs.h"
#include "golden/source.h"

/* Refuses a dataset or a group at the root that the layout does not have. */
bool ac_strays_check_root(const ac_source *source, GError **error);

/* Refuses an attribute that looks as if it states the problem or a declaration, but is not read as
 * one, unless it agrees with the case. The names of any others that are not read go in a new
 * string; without `outputs`, those of /outputs are left alone. */
bool ac_strays_check_attributes(const ac_source *source, const ac_inputs *inputs, bool outputs,
                                char **unread, GError **error);
