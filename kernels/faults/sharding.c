#include "sharding.h"

#include <stdlib.h>

static int64_t context_ranks(const sh_work *work) {
    return (int64_t)work->problem->mesh->ring * work->problem->mesh->ulysses;
}

/* A token of this rank's shard, as a fault that misplaces tokens sees it. */
typedef struct {
    int64_t rank, ranks; /* among those that share the sequence */
    int64_t row, rows;
    int64_t position, length; /* the position is -1 for padding */
} place;

/* Gives tokens other positions. They stay within the sequence, as they index the biases. */
static void misplace(sh_work *work, bool queries, int64_t (*position)(const sh_work *, place)) {
    const ac_mesh *mesh = work->problem->mesh;
    sh_load(work);
    for (int keys = !queries; keys < 2 - mesh->replicated_kv; keys++) {
        const sh_array *a = &work->at[keys ? SH_KV_POSITIONS : SH_Q_POSITIONS];
        place at = {mesh->rank % context_ranks(work), context_ranks(work), 0, a->n[2], 0,
                    keys ? mesh->skv : mesh->sq};
        for (int64_t n = 0; n < sh_count(a); n++) {
            at.row = n % a->n[2];
            at.position = (int64_t)a->x[n];
            const int64_t wrong = position(work, at);
            a->x[n] = (float)(wrong < at.length || !work->problem->bias ? wrong : at.length - 1);
        }
    }
}

static int64_t end_to_end(const sh_work *work, place at) {
    return at.position >= 0 && work->problem->mesh->order == AC_ORDER_ZIGZAG
               ? at.rank * at.rows + at.row
               : at.position;
}

static void zigzag_as_contiguous(sh_work *work) {
    misplace(work, true, end_to_end);
}

static int64_t second_chunk_forwards(const sh_work *work, place at) {
    const int64_t chunk = at.rows / 2;
    return at.position >= 0 && work->problem->mesh->order == AC_ORDER_ZIGZAG && at.row >= chunk
               ? (at.ranks + at.rank) * chunk + at.row - chunk
               : at.position;
}

static void zigzag_not_mirrored(sh_work *work) {
    misplace(work, true, second_chunk_forwards);
}

static int64_t stripes_of_one(const sh_work *work, place at) {
    return at.position >= 0 && work->problem->mesh->order == AC_ORDER_STRIPED
               ? at.row * at.ranks + at.rank
               : at.position;
}

static void stripe_width_ignored(sh_work *work) {
    misplace(work, true, stripes_of_one);
}

static int64_t stripes_aligned(const sh_work *work, place at) {
    const ac_mesh *mesh = work->problem->mesh;
    return at.position >= 0 && mesh->order == AC_ORDER_STRIPED && mesh->ulysses == 1
               ? at.position - at.rank * mesh->stripe
               : at.position;
}

static void stripe_offset_ignored(sh_work *work) {
    misplace(work, true, stripes_aligned);
}

static int64_t padding_is_a_key(const sh_work *work, place at) {
    return at.position < 0 && work->problem->mesh->order == AC_ORDER_CONTIGUOUS &&
                   at.rank * at.rows + at.row >= at.length
               ? at.rank * at.rows + at.row
               : at.position;
}

static void padding_unmasked(sh_work *work) {
    if (work->problem->mask || work->problem->prebias || work->problem->keep)
        sh_load(work);
    else
        misplace(work, false, padding_is_a_key);
}

static int64_t even_shares(const sh_work *work, place at) {
    (void)work;
    return at.row < at.length / at.ranks ? at.position : -1;
}

static void length_divided(sh_work *work) {
    misplace(work, false, even_shares);
}

static void kv_stays_in_backward(sh_work *work, sh_role role, int step) {
    if (work->pass != SH_BACKWARD || (role != SH_K && role != SH_V))
        sh_rotate(work, role, step);
}

static void gradients_stop_short(sh_work *work, sh_role role, int step) {
    if (step < work->problem->mesh->ring - 1)
        sh_rotate(work, role, step);
}

/* On two ranks this is right. */
static void gradients_go_back(sh_work *work, sh_role role, int step) {
    for (int n = 0; n < (role >= SH_DK ? work->problem->mesh->ring - 1 : 1); n++)
        sh_rotate(work, role, step);
}

static void segments_stay(sh_work *work, sh_role role, int step) {
    if (role != SH_KV_SEGMENTS)
        sh_rotate(work, role, step);
}

static void gradients_sent_in_16_bits(sh_work *work, sh_role role, int step) {
    const sh_array *a = &work->at[role];
    for (int64_t n = 0; role >= SH_DK && n < sh_count(a); n++)
        a->x[n] = ac_round(AC_BF16, a->x[n]);
    sh_rotate(work, role, step);
}

static void window_of_one_hop(sh_work *work, int step) {
    const int ring = work->problem->mesh->ring;
    if (work->problem->window_left < 0 || step <= 1 || step == ring - 1)
        sh_attend(work, step);
}

/* As is right for equal lengths and contiguous shards. */
static void later_ranks_skipped(sh_work *work, int step) {
    const ac_mesh *mesh = work->problem->mesh;
    if (!work->problem->causal || mesh->order != AC_ORDER_CONTIGUOUS ||
        step <= mesh->rank / mesh->ulysses % mesh->ring)
        sh_attend(work, step);
}

static void sink_at_each_step(sh_work *work, int step) {
    if (step > 0 && work->pass == SH_FORWARD)
        sh_sink(work);
    sh_attend(work, step);
}

static void dsink_on_first_rank(sh_work *work) {
    const ac_mesh *mesh = work->problem->mesh;
    if (work->pass != SH_BACKWARD || mesh->rank / mesh->ulysses % mesh->ring == 0)
        sh_sink(work);
}

static int64_t heads_return_interleaved(const sh_work *work, sh_role role, int64_t u, int64_t n) {
    return role == SH_O && work->pass == SH_FORWARD ? n * work->problem->mesh->ulysses + u
                                                    : sh_head(work, role, u, n);
}

static int64_t kv_heads_tiled(const sh_work *work, sh_role role, int64_t u, int64_t n) {
    const int64_t heads = sh_tensor(work->problem, role)->shape[1];
    return heads < work->problem->mesh->ulysses ? u % heads : sh_head(work, role, u, n);
}

static int64_t first_sinks_everywhere(const sh_work *work, sh_role role, int64_t u, int64_t n) {
    return sh_head(work, role, role == SH_SINK || role == SH_SLOPES ? 0 : u, n);
}

static void merge_in_base_2(const sh_work *work, float *o, float *lse, const float *part,
                            float part_lse) {
    *lse *= (float)M_LN2;
    sh_merge(work, o, lse, part, part_lse * (float)M_LN2);
    *lse *= (float)M_LOG2E;
}

static void merge_16_bit_lse(const sh_work *work, float *o, float *lse, const float *part,
                             float part_lse) {
    sh_merge(work, o, lse, part, ac_round(work->problem->q->dtype, part_lse));
}

static void merge_without_max(const sh_work *work, float *o, float *lse, const float *part,
                              float part_lse) {
    const float old = expf(*lse), added = expf(part_lse);
    for (int64_t e = 0; e < work->problem->dv; e++)
        o[e] = (o[e] * old + part[e] * added) / (old + added);
    *lse = logf(old + added);
}

static void merge_as_equals(const sh_work *work, float *o, float *lse, const float *part,
                            float part_lse) {
    const float before = *lse;
    float *copy = sh_allocate(work->problem->dv, sizeof(float)), equal = 0;
    sh_merge(work, copy, lse, part, part_lse);
    sh_merge(work, o, before == -INFINITY ? &(float){before} : &equal, part, 0);
    free(copy);
}

/* A row that the first two steps leave empty has merged -inf with -inf. */
static void empty_parts_merged(sh_work *work, int step) {
    sh_attend(work, step);
    const sh_array *lse = &work->at[SH_LSE];
    for (int64_t n = 0; step == 1 && work->pass == SH_FORWARD && n < sh_count(lse); n++)
        lse->x[n] = lse->x[n] == -INFINITY ? NAN : lse->x[n];
}

static void dcp_unmasked(sh_work *work, const ac_problem *local) {
    ac_problem p = *local;
    p.causal = 0;
    sh_decode(work, &p);
}

static void dcp_even_shares(sh_work *work, const ac_problem *local) {
    ac_problem p = *local;
    ac_tensor lengths = *p.kv_lengths;
    lengths.data = sh_allocate(p.b, sizeof(int32_t));
    MPI_Allreduce(p.kv_lengths->data, lengths.data, (int)p.b, MPI_INT32_T, MPI_MIN, work->ring);
    p.kv_lengths = &lengths;
    sh_decode(work, &p);
    free(lengths.data);
}

static void dcp_empty_rank_counts(sh_work *work, const ac_problem *local) {
    sh_decode(work, local);
    const sh_array *lse = &work->at[SH_LSE];
    for (int64_t n = 0; n < sh_count(lse); n++)
        lse->x[n] = lse->x[n] == -INFINITY ? 0 : lse->x[n];
}

static void dcp_sink_on_each_rank(sh_work *work, const ac_problem *local) {
    sh_decode(work, local);
    if (work->problem->mesh->rank % work->problem->mesh->dcp)
        sh_sink(work);
}

const sharding_fault sharding_faults[] = {
    {"shard-kv-not-rotated", "K and V stay where they are in the backward pass",
     "ring=", .stages.rotate = kv_stays_in_backward},
    {"shard-dkv-not-home", "dK and dV miss the last step, back to their owner",
     "ring=", .stages.rotate = gradients_stop_short},
    {"shard-dkv-backwards", "dK and dV go round the other way", "ring=3",
     .stages.rotate = gradients_go_back},
    {"shard-dkv-bf16", "dK and dV travel as bf16, whatever the dtype",
     "fp16 ring=", .stages.rotate = gradients_sent_in_16_bits},
    {"shard-segments-stay", "segment ids do not travel with their keys",
     "segments ring=", .stages.rotate = segments_stay},
    {"shard-padding-unmasked", "keys that pad the length to a multiple of the ranks are kept",
     "negative", .stages.load = padding_unmasked},
    {"shard-length-divided", "each rank is taken to have total / ranks keys", "probe",
     .stages.load = length_divided},
    {"shard-zigzag-contiguous", "zigzag shards are masked as if they were contiguous",
     "causal zigzag", .stages.load = zigzag_as_contiguous},
    {"shard-zigzag-unmirrored", "the second chunk is taken for r + C, not 2C - 1 - r",
     "causal zigzag", .stages.load = zigzag_not_mirrored},
    {"shard-stripe-width", "stripes are taken to be one token wide",
     "causal stripe=", .stages.load = stripe_width_ignored},
    {"shard-stripe-offset", "every rank's stripes are taken to have the same positions",
     "causal striped", .stages.load = stripe_offset_ignored},
    {"shard-window-one-hop", "a window reaches only the neighbouring ranks", "window ring=8",
     .stages.attend = window_of_one_hop},
    {"shard-causal-skips", "under a causal mask, later ranks' keys are always skipped",
     "align=br ring=", .stages.attend = later_ranks_skipped},
    {"shard-sink-per-step", "the sink is counted at every step",
     "sinks ring=", .stages.attend = sink_at_each_step},
    {"shard-dsink-one-rank", "dSink comes from one rank's queries",
     "sinks ring=", .stages.sink = dsink_on_first_rank},
    {"shard-heads-permuted", "Ulysses deals heads out in blocks, and takes O back interleaved",
     "ulysses=", .stages.head = heads_return_interleaved},
    {"shard-kv-heads-tiled", "too few KV heads are tiled over the ranks, not repeated",
     "hkv=2 ulysses=4", .stages.head = kv_heads_tiled},
    {"shard-sinks-unsliced", "every Ulysses rank uses the first heads' sinks and slopes",
     "sinks ulysses=", .stages.head = first_sinks_everywhere},
    {"shard-lse-base-2", "natural LSEs are merged as if they were in base 2",
     "ring=", .stages.merge = merge_in_base_2},
    {"shard-lse-16-bit", "each step's LSE is rounded to the input dtype",
     "16 ring=", .stages.merge = merge_16_bit_lse},
    {"shard-lse-overflow", "LSEs are merged without subtracting the larger", "overflow",
     .stages.merge = merge_without_max},
    {"shard-lse-unweighted", "steps are averaged without their LSE weights",
     "ring=", .stages.merge = merge_as_equals},
    {"shard-lse-empty", "merging two empty steps gives NaN",
     "window align=br ring=", .stages.attend = empty_parts_merged},
    {"shard-dcp-unmasked", "a step of several tokens is run without its causal mask",
     "causal dcp=", .stages.decode = dcp_unmasked},
    {"shard-dcp-even-shares", "every rank takes the length of the shortest share",
     "dcp=", .stages.decode = dcp_even_shares},
    {"shard-dcp-empty-rank", "a rank with no keys has an LSE of 0",
     "dcp=", .stages.decode = dcp_empty_rank_counts},
    {"shard-dcp-sinks", "every rank counts the sink",
     "sinks dcp=", .stages.decode = dcp_sink_on_each_rank},
    {0},
};
