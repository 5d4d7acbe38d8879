#include "reference/sweep.h"

#include "base/parallel.h"

/* One sweep holds the sums of all of a KV head's keys. That pays if there are queries enough to
 * share the cost, and is not done if it would take more than this. */
enum { FEWEST_QUERIES = 128 };
#define MOST_KEY_BYTES 0x1p31

/* The blocks of one side, which are the same in each head. */
typedef struct {
    int64_t heads, size, blocks, tokens;
    ac_tally *tallies; /* for each block of each head */
} side_plan;

/* All of the keys of a KV head, while its queries are at work. */
typedef struct {
    ac_work *keys;
    atomic_int_fast64_t finished; /* blocks of its last query head */
} held_keys;

typedef struct {
    ac_sweeper *sweeper;
    const ac_truth_request *request;
    ac_truth *truth;
    side_plan sides[2];
    ac_meter meter;
    held_keys *keys; /* for each KV head; or NULL, if there is a second sweep for them */
    ac_relay relay;
    int64_t abreast; /* how many KV heads take turns in the queue */
} sweep;

static void keep_block(const sweep *s, const ac_work *w, int64_t number, ac_range rows) {
    const side_plan *plan = &s->sides[w->block.side];
    ac_work_keep(s->sweeper, w, rows, w->block.head * plan->tokens + number * plan->size, s->truth,
                 &plan->tallies[w->block.head * plan->blocks + number]);
}

/* How many of a sequence's keys, in whole blocks, no query meets from this one on. */
static int64_t keys_behind(const ac_inputs *inputs, int64_t b, int64_t query) {
    const ac_range ahead = ac_keys_of(inputs, b, (ac_range){query, inputs->c.sq});
    return !query                 ? 0
           : ac_range_size(ahead) ? ahead.begin / AC_KEY_BLOCK * AC_KEY_BLOCK
                                  : inputs->c.skv;
}

/* Finishes the keys that these queries were the last to meet, and frees the head after its last. */
static void keep_closed_keys(sweep *s, const ac_block *queries, int64_t kv_head) {
    const ac_inputs *inputs = s->sweeper->f.inputs;
    const ac_case *c = &inputs->c;
    held_keys *held = &s->keys[kv_head];
    if ((queries->head + 1) % (c->hq / c->hkv))
        return;
    const int64_t b = kv_head / c->hkv, end = keys_behind(inputs, b, queries->tokens.end);
    for (int64_t j = keys_behind(inputs, b, queries->tokens.begin); j < end; j += AC_KEY_BLOCK)
        keep_block(s, held->keys, j / AC_KEY_BLOCK, (ac_range){j, MIN(j + AC_KEY_BLOCK, end)});
    if (++held->finished == s->sides[AC_PER_QUERY].blocks)
        ac_work_free(held->keys);
}

/* The block of queries that is at this place in the queue. Those of one KV head stay in order. */
static int64_t task_at(const sweep *s, int64_t place) {
    const int64_t team = s->relay.team, heads = s->sides[AC_PER_KEY].heads;
    const int64_t first = place / team / s->abreast * s->abreast, rest = place - first * team;
    const int64_t abreast = MIN(s->abreast, heads - first);
    return (first + rest % abreast) * team + rest / abreast;
}

static void run_queries(void *context, int64_t place) {
    sweep *s = context;
    const ac_case *c = s->sweeper->model.c;
    const side_plan *plan = &s->sides[AC_PER_QUERY];
    const int64_t task = task_at(s, place), number = task % plan->blocks, team = s->relay.team;
    ac_work **keys = s->keys ? &s->keys[task / team].keys : &(ac_work *){NULL};
    ac_turn turn = {s->keys ? &s->relay : NULL, task, 0};
    if (s->keys && task % team == 0)
        *keys = ac_work_new(s->sweeper, AC_PER_KEY, task / team, 0, c->skv);
    g_autoptr(ac_work) queries =
        ac_work_new(s->sweeper, AC_PER_QUERY, task / plan->blocks, number * plan->size, plan->size);
    ac_work_forward(s->sweeper, queries);
    ac_model_add_gain_noise(&queries->model, &plan->tallies[task].noise);
    /* After this lap the keys are there. */
    ac_turn_finish_lap(&turn);
    ac_work_rest(s->sweeper, queries, *keys, &turn, c->grad);
    keep_block(s, queries, number, (ac_range){0, queries->block.count});
    if (s->keys)
        keep_closed_keys(s, &queries->block, task / team);
    ac_meter_step(&s->meter);
}

static void run_keys(void *context, int64_t task) {
    sweep *s = context;
    const side_plan *plan = &s->sides[AC_PER_KEY];
    const int64_t number = task % plan->blocks;
    const int64_t chosen = s->request->keys ? s->request->keys->numbers[number] : number;
    g_autoptr(ac_work) keys =
        ac_work_new(s->sweeper, AC_PER_KEY, task / plan->blocks, chosen * plan->size, plan->size);
    ac_work_rest(s->sweeper, NULL, keys, &(ac_turn){0}, true);
    keep_block(s, keys, number, (ac_range){0, keys->block.count});
    ac_meter_step(&s->meter);
}

/* Makes room in a truth for this many rows of each output on one side. */
static void make_room(ac_truth *truth, const ac_case *c, ac_side side, int64_t rows) {
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        if (!ac_tensor_present(c, tensor) ||
            (ac_tensor_tokens(tensor) == AC_KEY_TOKENS) != (side == AC_PER_KEY))
            continue;
        truth->value[tensor] = ac_doubles(rows * ac_tensor_shape(c, tensor).n[3]);
        truth->sigma[tensor] = ac_floats(rows * ac_tensor_shape(c, tensor).n[3]);
    }
}

static side_plan plan_of(int64_t heads, int64_t size, int64_t tokens) {
    const int64_t blocks = (tokens + size - 1) / size;
    return (side_plan){heads, size, blocks, tokens, g_new0(ac_tally, (size_t)(heads * blocks))};
}

/* Adds up the tallies in order, and frees them. */
static ac_tally total_of(const side_plan *plan) {
    ac_tally all = {0};
    for (const ac_tally *t = plan->tallies; t < plan->tallies + plan->heads * plan->blocks; t++) {
        for (ac_emulation_kind kind = 0; kind < AC_EMULATION_KINDS; kind++)
            for (int n = 0; n < AC_MOST_EMULATION_ERRORS; n++)
                all.gains.zx[kind][n] += t->gains.zx[kind][n];
        all.noise.variance += t->noise.variance;
        all.noise.weight += t->noise.weight;
        all.gains.xx += t->gains.xx;
        ac_part_sums_add(&all.parts, &t->parts);
        all.live += t->live;
        all.unlike[0] += t->unlike[0];
        all.unlike[1] += t->unlike[1];
    }
    g_free(plan->tallies);
    return all;
}

/* What the keys of one KV head take in one sweep; or 0 if the case is not done that way. */
static double key_bytes(const ac_case *c, int emulations) {
    const double bytes = (double)(c->skv * (c->d + c->dv)) * (8 + emulations) * sizeof(double);
    const bool pays = c->grad && !c->rows && c->hq / c->hkv * c->sq >= FEWEST_QUERIES;
    return pays && bytes <= MOST_KEY_BYTES ? bytes : 0;
}

/* Under a narrow window, only two or three threads can work on one KV head without waiting. */
static int64_t heads_abreast(double bytes) {
    return bytes ? (int64_t)fmin(ceil(ac_parallel_threads() / 2.0), MOST_KEY_BYTES / bytes) : 1;
}

void ac_sweep_all(ac_sweeper *sweeper, const ac_truth_request *request, ac_truth *truth,
                  ac_tally *tallies) {
    const ac_case *c = sweeper->model.c;
    const int64_t keys = !c->grad        ? 0
                         : request->keys ? ac_key_blocks_keys(request->keys, c)
                                         : c->skv;
    sweep s = {sweeper, request, truth,
               .sides = {plan_of(c->b * c->hq, ac_block_queries(c), c->sq),
                         plan_of(c->b * c->hkv, AC_KEY_BLOCK, keys)}};
    int64_t tasks[2];
    for (ac_side side = AC_PER_QUERY; side <= AC_PER_KEY; side++) {
        make_room(truth, c, side, s.sides[side].heads * s.sides[side].tokens);
        tasks[side] = s.sides[side].heads * s.sides[side].blocks;
    }
    const double held = request->keys ? 0 : key_bytes(c, sweeper->emulations.count);
    s.abreast = heads_abreast(held);
    if (held) {
        s.keys = g_new0(held_keys, (size_t)(c->b * c->hkv));
        tasks[AC_PER_KEY] = 0;
    }
    ac_relay_init(&s.relay, tasks[AC_PER_QUERY], tasks[AC_PER_QUERY] / (c->b * c->hkv), c->skv);
    ac_meter_init(&s.meter, request->watcher, tasks[AC_PER_QUERY] + tasks[AC_PER_KEY]);
    ac_parallel_for(tasks[AC_PER_QUERY], run_queries, &s);
    ac_parallel_for(tasks[AC_PER_KEY], run_keys, &s);
    ac_relay_clear(&s.relay);
    g_free(s.keys);
    for (ac_side side = AC_PER_QUERY; side <= AC_PER_KEY; side++)
        tallies[side] = total_of(&s.sides[side]);
}

/* The blocks of queries that a block of keys meets. */
typedef struct {
    ac_sweeper *sweeper;
    int64_t head, size; /* the first of the group; and of a block */
    ac_range blocks;
} approach;

static void run_only_forward(void *context, int64_t task) {
    const approach *a = context;
    const int64_t count = ac_range_size(a->blocks);
    g_autoptr(ac_work) queries = ac_work_new(a->sweeper, AC_PER_QUERY, a->head + task / count,
                                             (a->blocks.begin + task % count) * a->size, a->size);
    ac_work_forward(a->sweeper, queries);
    ac_work_rest(a->sweeper, queries, NULL, &(ac_turn){0}, false);
}

static void approach_keys(ac_sweeper *sweeper, const ac_block *keys) {
    const ac_case *c = sweeper->model.c;
    const int64_t group = c->hq / c->hkv, size = ac_block_queries(c);
    const ac_range queries = ac_queries_of(sweeper->f.inputs, keys->head / c->hkv, keys->tokens);
    approach a = {sweeper, keys->head * group, size,
                  (ac_range){queries.begin / size, (queries.end + size - 1) / size}};
    ac_parallel_for(group * ac_range_size(a.blocks), run_only_forward, &a);
}

double ac_sweep_element(ac_sweeper *sweeper, ac_tensor_id tensor, size_t at) {
    const ac_case *c = sweeper->model.c;
    const ac_shape shape = ac_tensor_shape(c, tensor), index = ac_shape_index(shape, at);
    const ac_side side = ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? AC_PER_KEY : AC_PER_QUERY;
    const int64_t size = side == AC_PER_KEY ? AC_KEY_BLOCK : ac_block_queries(c);
    const int64_t row = index.n[2] % size;
    g_autoptr(ac_work) w =
        ac_work_new(sweeper, side, index.n[0] * shape.n[1] + index.n[1], index.n[2] - row, size);
    if (side == AC_PER_KEY)
        approach_keys(sweeper, &w->block);
    else
        ac_work_forward(sweeper, w);
    ac_work_rest(sweeper, side == AC_PER_KEY ? NULL : w, side == AC_PER_KEY ? w : NULL,
                 &(ac_turn){0}, c->grad);
    g_auto(ac_truth) one = {0};
    make_room(&one, c, side, 1);
    ac_work_keep(sweeper, w, (ac_range){row, row + 1}, 0, &one, &(ac_tally){0});
    return one.sigma[tensor][index.n[3]];
}

double ac_sweep_bytes(const ac_case *c) {
    /* One group of heads overlaps the next. If they are short, each thread can be at its own. */
    const int64_t threads = ac_parallel_threads(), size = ac_block_queries(c);
    const int64_t team = c->hq / c->hkv * ((c->sq + size - 1) / size);
    const double keys = MIN(key_bytes(c, 0) * (8 + AC_USUAL_EMULATIONS) / 8, MOST_KEY_BYTES);
    const int64_t heads = MIN(c->b * c->hkv, threads / team + 2 * heads_abreast(keys));
    return (double)threads * ac_block_bytes(c) + (double)heads * keys;
}
