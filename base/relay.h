/* Makes parallel tasks add to shared sums in the order of their numbers, so that the bits of a sum
 * do not depend on the number of threads.
 *
 * The tasks of a team all go along the same track, once for each lap, and none overtakes the one
 * before it. They must be started in order, as ac_parallel_for does, or they could wait for ever.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    GMutex lock;
    GCond moved;
    int64_t length;  /* of the track */
    int64_t team;    /* how many consecutive tasks share one */
    int64_t *passed; /* by task: it and those before it have left all that lies before this */
} ac_relay;

void ac_relay_init(ac_relay *relay, int64_t tasks, int64_t team, int64_t length);
void ac_relay_clear(ac_relay *relay);

/* One task's place in it. The functions do nothing if there is no relay. */
typedef struct {
    ac_relay *relay;
    int64_t task, lap;
} ac_turn;

/* Returns once the earlier tasks have finished with all of this lap that lies before `end`. */
void ac_turn_wait(const ac_turn *turn, int64_t end);

/* After waiting for it: lets the next task have all that lies before `end`. */
void ac_turn_pass(const ac_turn *turn, int64_t end);

/* Waits for the rest of this lap, passes it on, and starts the next. */
void ac_turn_finish_lap(ac_turn *turn);
