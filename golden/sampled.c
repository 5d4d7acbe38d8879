#include "golden/sampled.h"

#include "cases/rows.h"
#include "cases/sample.h"
#include "reference/exact/float64.h"

enum { MOST_HEADS = 4, MOST_BLOCKS = 32 };

/* The blocks of keys that lie as far along as some sampled rows do, where a window would be. */
static ac_key_blocks choose_blocks(const ac_case *c, int64_t *numbers) {
    ac_key_blocks keys = {.numbers = numbers};
    const int64_t blocks = (c->skv + AC_KEY_BLOCK - 1) / AC_KEY_BLOCK;
    const int64_t count = MIN(blocks <= MOST_BLOCKS ? blocks : c->skv, MOST_BLOCKS);
    g_autofree int64_t *places =
        blocks <= MOST_BLOCKS ? NULL : ac_rows_choose(c->skv, count, &c->kvlens, (uint32_t)c->seed);
    for (int64_t n = 0; n < count; n++) {
        const int64_t number = places ? places[n] / AC_KEY_BLOCK : n;
        if (!keys.count || numbers[keys.count - 1] != number)
            numbers[keys.count++] = number;
    }
    return keys;
}

/* The KV heads are spread evenly from the first to the last. */
static int64_t head_at(const ac_case *c, int64_t n) {
    return n * (c->hkv - 1) / MAX(MIN(c->hkv, MOST_HEADS) - 1, 1);
}

static ac_case stored_shape(const ac_case *c, const ac_key_blocks *keys) {
    ac_case held = ac_sample_case(c);
    held.hkv = MIN(c->hkv, MOST_HEADS);
    held.hq *= held.hkv;
    held.skv = ac_key_blocks_keys(keys, c);
    return held;
}

/* Copies the truth of the nth stored head into its place in each sequence. */
static void insert(ac_golden *golden, const ac_truth *part, int64_t n) {
    ac_truth *all = &golden->truth;
    const ac_case *held = &golden->held;
    all->precision = part->precision;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!part->value[tensor])
            continue;
        const size_t count = ac_tensor_elements(held, tensor), heads = (size_t)held->hkv;
        const size_t sequences = (size_t)ac_tensor_shape(held, tensor).n[0];
        const size_t each = count / sequences / heads;
        if (!n) {
            all->value[tensor] = ac_doubles(count);
            all->sigma[tensor] = ac_floats(count);
        }
        for (size_t b = 0, at = (size_t)n * each; b < sequences; b++, at += heads * each) {
            memcpy(all->value[tensor] + at, part->value[tensor] + b * each, each * sizeof(double));
            memcpy(all->sigma[tensor] + at, part->sigma[tensor] + b * each, each * sizeof(float));
        }
        all->slack[tensor] = MAX(all->slack[tensor], part->slack[tensor]);
        all->live_rows[tensor] += part->live_rows[tensor];
    }
}

bool ac_sampled_golden_make(ac_golden *golden, const ac_inputs *inputs, GError **error) {
    int64_t numbers[MOST_BLOCKS];
    const ac_key_blocks keys = choose_blocks(&inputs->c, numbers);
    golden->held = stored_shape(&inputs->c, &keys);
    for (int64_t n = 0; n < golden->held.hkv; n++) {
        g_auto(ac_sample) sample;
        ac_sample_init(&sample, inputs, head_at(&inputs->c, n));
        g_auto(ac_truth) part;
        ac_truth_compute_as(&part, &sample.inputs, &golden->accuracy,
                            &(ac_truth_request){.keys = &keys});
        insert(golden, &part, n);
        if (n)
            continue;
        if (!ac_spot_check_run(&golden->spot, &sample.inputs, &part, error))
            return false;
        for (int64_t i = 0; i < golden->spot.count; i++)
            golden->spot.rows[i] = ac_sample_row(&sample, AC_Q, golden->spot.rows[i]);
    }
    return true;
}

double ac_sampled_golden_bytes(const ac_case *c) {
    int64_t numbers[MOST_BLOCKS];
    const ac_key_blocks keys = choose_blocks(c, numbers);
    const ac_case held = stored_shape(c, &keys);
    ac_case sample = ac_sample_case(c);
    const double inputs = ac_tensors_bytes(&sample, AC_INPUTS) + ac_tensors_bytes(c, AC_EXTRAS);
    sample.grad = 0;
    return inputs + ac_truth_bytes(&sample) + 2 * ac_truth_bytes(&held);
}

void ac_sampled_golden_put_index(ac_h5_writer *w, const ac_golden *golden) {
    const ac_case *c = &golden->c, *held = &golden->held;
    g_autofree int64_t *rows = ac_rows_of(c);
    ac_h5_put_integers(w, "/index/rows", rows, c->rows);

    int64_t numbers[MOST_BLOCKS] = {0};
    choose_blocks(c, numbers);
    g_autofree int64_t *x = g_new(int64_t, (size_t)MAX(held->skv, held->hq));
    for (int64_t n = 0; n < held->skv; n++)
        x[n] = numbers[n / AC_KEY_BLOCK] * AC_KEY_BLOCK + n % AC_KEY_BLOCK;
    ac_h5_put_integers(w, "/index/keys", x, held->skv);
    const int64_t group = c->hq / c->hkv;
    for (int64_t n = 0; n < held->hq; n++)
        x[n] = head_at(c, n / group) * group + n % group;
    ac_h5_put_integers(w, "/index/heads", x, held->hq);
    for (int64_t n = 0; n < held->hkv; n++)
        x[n] = head_at(c, n);
    ac_h5_put_integers(w, "/index/kv_heads", x, held->hkv);
}
