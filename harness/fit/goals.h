/* Which combinations of values each fitted suite must have. */
#pragma once

#include "harness/fit/cover.h"

/* Every dtype, mask and feature, and both a decode and a prefill. */
ac_cover_goal ac_goal_of_few;

/* Every value; and every mask and feature with each dtype, pass and phase. */
ac_cover_goal ac_goal_of_auto;

/* Every three crossed values; every two of them past 8,192 keys; and each with every threshold. */
ac_cover_goal ac_goal_of_full;

/* For the cases that auto-full has to spare: each threshold with each pair of common values. */
ac_cover_goal ac_goal_of_spare;
