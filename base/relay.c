#include "base/relay.h"

void ac_relay_init(ac_relay *relay, int64_t tasks, int64_t team, int64_t length) {
    *relay = (ac_relay){.length = length, .team = team, .passed = g_new0(int64_t, (size_t)tasks)};
    g_mutex_init(&relay->lock);
    g_cond_init(&relay->moved);
}

void ac_relay_clear(ac_relay *relay) {
    g_mutex_clear(&relay->lock);
    g_cond_clear(&relay->moved);
    g_free(relay->passed);
}

void ac_turn_wait(const ac_turn *turn, int64_t end) {
    ac_relay *relay = turn->relay;
    if (!relay || turn->task % relay->team == 0)
        return;
    g_mutex_lock(&relay->lock);
    while (relay->passed[turn->task - 1] < turn->lap * relay->length + end)
        g_cond_wait(&relay->moved, &relay->lock);
    g_mutex_unlock(&relay->lock);
}

void ac_turn_pass(const ac_turn *turn, int64_t end) {
    ac_relay *relay = turn->relay;
    if (!relay)
        return;
    g_mutex_lock(&relay->lock);
    relay->passed[turn->task] = turn->lap * relay->length + end;
    g_cond_broadcast(&relay->moved);
    g_mutex_unlock(&relay->lock);
}

void ac_turn_finish_lap(ac_turn *turn) {
    if (!turn->relay)
        return;
    ac_turn_wait(turn, turn->relay->length);
    ac_turn_pass(turn, turn->relay->length);
    turn->lap++;
}
