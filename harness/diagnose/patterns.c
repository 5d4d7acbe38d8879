/* Outputs that are not finite cannot be compared with a prediction, but which rows they are in can.
 * This finds a property that the failing rows have, and the others lack. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/head.h"

/* In fp32, exp overflows above the first, and is 0 below minus the second. */
#define EXP_LIMIT 88.72
#define EXP_FLOOR 103.97
#define FEWEST_ODDS 1.5
#define FP16_MAX 65504.0

/* What is known of one query. */
typedef struct {
    bool judged, bad;
    int64_t b, i, position;
    int64_t kept, first, last;   /* how many keys it keeps, and the first and the last */
    int64_t gap;                 /* the longest run of masked keys */
    double top, lse;             /* of its logits */
    double early;                /* the largest logit of its first 16 keys */
    double score, product, bias; /* the largest sizes of those, and the largest bias */
    double least_score, sum;     /* `sum` is the largest element of O before it is divided */
    double hidden;               /* the largest logit that is masked */
    double sink;
} facts;

static double note_entry(const ac_mistake *m, const ac_entry *e) {
    facts *f = (facts *)m->data + e->query->row;
    const double logit = ac_mistake_open_logit(m, e), score = ac_mistake_score(m, e);
    if (!e->kept || logit == -INFINITY) {
        f->hidden = fmax(f->hidden, logit);
        return -INFINITY;
    }
    f->gap = MAX(f->gap, e->j - f->last - 1);
    f->first = f->kept++ ? f->first : e->j;
    f->last = e->j;
    f->position = e->query->position;
    f->top = fmax(f->top, logit);
    f->early = f->kept <= 16 ? f->top : f->early;
    f->score = fmax(f->score, score);
    f->least_score = fmin(f->least_score, score);
    f->product = fmax(f->product, fabs(e->product));
    f->bias = fmax(f->bias, e->bias);
    return logit;
}

static facts *gather_facts(const ac_scene *scene) {
    const ac_case *c = &scene->view;
    const int64_t rows = c->b * c->hq * c->sq;
    facts *all = g_new(facts, (size_t)rows);
    ac_mistake m = ac_mistake_none(scene);
    for (int64_t row = 0; row < rows; row++)
        all[row] = (facts){
            ac_scene_judges(scene, AC_O, row),
            .b = row / c->sq / c->hq,
            .i = scene->queries[row % c->sq],
            .last = -1,
            .top = -INFINITY,
            .lse = scene->truth.value[AC_LSE][row],
            .score = -INFINITY,
            .bias = -INFINITY,
            .hidden = -INFINITY,
            .sink = ac_head_read(&m, AC_SINK, (ac_shape){{0, row / c->sq % c->hq}}, -INFINITY)};
    m.logit = note_entry;
    m.data = all;
    g_auto(ac_values) values;
    ac_values_init(&values, scene, AC_SET(AC_O) | AC_SET(AC_LSE));
    ac_mistake_pass(&m, AC_FORWARD, &values);
    for (int64_t at = 0; at < rows * c->dv; at++) {
        facts *f = &all[at / c->dv];
        f->sum = fmax(f->sum, fabs(values.at[AC_O][at]) * exp(f->lse - f->top));
        f->gap = MAX(f->gap, ac_case_keys(c, f->b) - f->last - 1);
    }
    return all;
}

/* A rule's measure of a row. The row cannot fail up to `low`, and must fail past `high`. */
typedef struct {
    double x, low, high;
} risk;

#define SAFE ((risk){0, 0, 0})

enum {
    EMPTY,
    LOWEST,
    HIGH_SINK,
    BAD_SCALE,
    PAST_END,
    STAND_IN,
    TANH,
    TANH_OF_SIZE,
    PRODUCT,
    SCORE,
    SUM,
    LOW_MAX,
    FIRST_MAX,
    NO_MAX,
    LOW_LSE,
    MASKED_MAX,
    FIRST_TILE,
    LEADING,
    EMPTY_SPLIT,
    PADDING,
    RULES
};

typedef struct {
    const ac_scene *scene;
    const facts *all;
    int rule;
    bool from_the_end;
    int64_t tile, query_tile; /* 0 for a kernel that skips no tile */
} trial;

static risk by_first_tile(const trial *t, const facts *f) {
    const ac_case *c = &t->scene->inputs.c;
    int64_t start = 0, end = ac_case_keys(c, f->b);
    if (t->query_tile && ac_has_right_edge(c))
        end = MIN(end, MIN(ac_round_up(f->i + 1, t->query_tile), ac_case_queries(c, f->b)) +
                           f->position - f->i + (c->causal ? 0 : c->window.right));
    if (t->from_the_end)
        return (risk){f->last < ac_round_down(end - 1, t->tile), 0, 0};
    if (t->query_tile && c->window.left != AC_UNBOUNDED)
        start = ac_round_down(
            ac_round_down(f->i, t->query_tile) - c->window.left + f->position - f->i, t->tile);
    return (risk){f->first >= start + t->tile, 0, 0};
}

static risk risk_of(const trial *t, const facts *f) {
    const ac_case *c = &t->scene->inputs.c;
    const int64_t keys = ac_case_keys(c, f->b);
    const double size = fmax(f->score, -f->least_score), cap = c->softcap ? c->softcap : INFINITY;
    /* Where exp leaves the range that P is held in. */
    const ac_dtype weights = t->scene->truth.precision.weights;
    const double limit = ac_dtype_is_fp8(weights) ? 3 : weights == AC_FP16 ? 9 : 80;
    const bool padded = c->pad == AC_PAD_NAN && (keys < c->skv || c->page || c->batching);
    const risk risks[RULES] = {
        [EMPTY] = {!f->kept, 0, 0},
        [LOWEST] = {-f->bias > 6e4, 0, INFINITY},
        [BAD_SCALE] = {c->scale <= 0 && f->kept < keys, 0, INFINITY},
        [PAST_END] = {ac_has_right_edge(c)
                          ? (double)(f->position + (c->causal ? 0 : c->window.right) >= keys)
                          : 0,
                      0, INFINITY},
        [STAND_IN] = {f->kept < keys || keys % 16 ? -f->top : 0, 900, INFINITY},
        [PRODUCT] = {f->product, FP16_MAX - 32, INFINITY},
        [SCORE] = {size, FP16_MAX / M_LOG2E, INFINITY},
        [TANH] = {2 * f->score / cap, limit, INFINITY},
        [TANH_OF_SIZE] = {2 * size / cap, limit, INFINITY},
        [SUM] = {f->sum, FP16_MAX / 2, 2 * FP16_MAX},
        [NO_MAX] = {f->top > 0 ? f->top : -f->top * EXP_LIMIT / EXP_FLOOR, limit, EXP_LIMIT + 4},
        [LOW_MAX] = {-f->top, limit, keys % 16 ? EXP_FLOOR + 4 : INFINITY},
        [FIRST_MAX] = {f->top - f->early, limit, INFINITY},
        [LOW_LSE] = {keys % 512 ? -f->lse : 0, limit, INFINITY},
        [MASKED_MAX] = {f->hidden - f->top, limit, INFINITY},
        [HIGH_SINK] = {f->sink - f->top, 80, EXP_LIMIT + 4},
        [FIRST_TILE] = t->tile ? by_first_tile(t, f) : SAFE,
        [LEADING] = {(double)f->first, 7, INFINITY},
        [EMPTY_SPLIT] = {(double)f->gap, 15, INFINITY},
        [PADDING] = {padded && keys % 512, 0, INFINITY},
    };
    return risks[t->rule];
}

/* Whether the rule has anything to say of the row. */
static bool counts(const trial *t, const facts *f) {
    return f->judged &&
           (f->kept || (t->rule == EMPTY && (f->bad || ac_case_keys(&t->scene->view, f->b))));
}

/* The log of the odds against as many rows at random all having the rule's measure as high as the
 * failing rows do; or 0 if the rule is broken, or the right rows do not set it apart. */
static double score_of(const trial *t) {
    const facts *end = t->all + t->scene->view.b * t->scene->view.hq * t->scene->view.sq;
    double least = INFINITY, bad = 0, above = 0, below = 0;
    for (const facts *f = t->all; f < end; f++) {
        const risk r = counts(t, f) ? risk_of(t, f) : (risk){NAN, 0, 0};
        if (f->bad ? r.x <= r.low : r.x > r.high)
            return 0;
        least = f->bad ? fmin(least, r.x) : least;
        bad += f->bad && counts(t, f);
    }
    for (const facts *f = t->all; f < end; f++)
        if (counts(t, f) && !f->bad)
            *(risk_of(t, f).x >= least ? &above : &below) += 1;
    const double odds = lgamma(bad + above + below + 1) - lgamma(above + below + 1) -
                        lgamma(bad + above + 1) + lgamma(above + 1);
    if (t->rule == EMPTY)
        return bad ? odds + FEWEST_ODDS : 0;
    return odds > FEWEST_ODDS && (above <= bad || t->rule == PADDING) ? odds : 0;
}

/* Sets *sharp to whether nearly all of the failing rows are blank or not finite. */
static const char *symptom_of(const ac_scene *scene, ac_tensor_id tensor, bool *sharp) {
    const ac_shape shape = ac_scene_shape(scene, tensor);
    int64_t bad = 0, zeros = 0, nans = 0, infinities = 0;
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        const float *x = scene->got.at[tensor] + row * shape.n[3];
        if (!scene->bad[tensor][row])
            continue;
        const bool finite = ac_all_within(x, shape.n[3], FLT_MAX),
                   nan = !ac_all_within(x, shape.n[3], INFINITY);
        bad++;
        zeros += ac_all_within(x, shape.n[3], 0);
        nans += nan;
        infinities += !finite && !nan;
    }
    *sharp = 10 * (zeros + nans + infinities) >= 9 * bad;
    return zeros == bad               ? "zero"
           : nans == bad              ? "NaN"
           : infinities == bad        ? "infinite"
           : nans + infinities == bad ? "not finite"
                                      : "wrong";
}

static const struct {
    const char *rows, *why;
    bool of_finite; /* it may also leave rows that are finite and wrong */
    int pass;       /* the only one that it can be of; or -1 */
} rules[RULES] = {
    [EMPTY] = {"that have no keys",
               "such a row should have an O and a dQ of zeros, and an LSE of -inf, or the sink if "
               "there is one",
               true, -1},
    [LOWEST] = {"that a bias of the lowest float masks wholly",
                "that bias overflows to -inf once it is scaled or added to", true, -1},
    [BAD_SCALE] = {"that have a masked key, as when the mask's -inf is multiplied by a scale that "
                   "is not positive",
                   NULL, false, -1},
    [PAST_END] = {"whose mask reaches past the last key, as when the loop over keys runs to the "
                  "diagonal and reads past the end of K",
                  NULL, false, -1},
    [STAND_IN] = {"whose scores are all far below zero, as when a finite number stands for -inf",
                  NULL, true, -1},
    [PRODUCT] = {"where q . k, before it is scaled, overflows fp16", NULL, false, -1},
    [SCORE] = {"where a score overflows fp16", NULL, false, -1},
    [TANH] =
        {"where a score is far above the softcap, as when tanh is made from an exp that overflows",
         NULL, false, -1},
    [TANH_OF_SIZE] =
        {"where a score is far above the softcap, as when tanh is made from an exp that overflows",
         NULL, false, -1},
    [SUM] = {"where the sum of P times V overflows fp16 before it is divided", NULL, false,
             AC_FORWARD},
    [NO_MAX] = {"where exp of a score is out of range, as when the max is not subtracted", NULL,
                false, AC_FORWARD},
    [LOW_MAX] = {"whose scores are all well below zero, as when the max is not subtracted, "
                 "the running max starts at 0, or it takes in keys past the end that score 0",
                 NULL, true, AC_FORWARD},
    [FIRST_MAX] =
        {"whose later scores are so far above their first that exp of the difference overflows",
         "either the running max is not raised after the first tile, or partial results are merged "
         "without subtracting the larger LSE",
         false, AC_FORWARD},
    [LOW_LSE] = {"where exp(0 - LSE) overflows, as when the backward pass does not mask the keys "
                 "past the end of the last tile",
                 NULL, false, AC_BACKWARD},
    [MASKED_MAX] = {"where a masked score is far above those that are kept, as when the mask is "
                    "applied after the max or after exp",
                    NULL, true, -1},
    [HIGH_SINK] = {"whose sink is far above every score, as when the sink is left out of the max",
                   NULL, false, AC_FORWARD},
    [FIRST_TILE] = {"whose first tile of keys is wholly masked, where a running max of -inf is "
                    "subtracted from itself",
                    NULL, false, AC_FORWARD},
    [LEADING] = {"whose first tiles or splits of keys are wholly masked, as when a max or an LSE "
                 "of -inf is subtracted from itself",
                 NULL, false, AC_FORWARD},
    [EMPTY_SPLIT] = {"for which a whole tile or split of the keys is masked, as when a max or an "
                     "LSE of -inf is subtracted from itself",
                     NULL, false, AC_FORWARD},
    [PADDING] = {"of sequences that end before their storage does, as when the NaN in the padding "
                 "is read and multiplied by a weight of 0",
                 NULL, false, -1},
};

static double best_tiles(trial *t) {
    trial own = *t;
    double best = 0;
    for (int n = 0; n < 14; n++) {
        own.tile = 512 >> n % 7;
        own.from_the_end = n >= 7;
        for (own.query_tile = 0; own.query_tile <= 256;
             own.query_tile = MAX(2 * own.query_tile, 16)) {
            const double score = score_of(&own);
            *t = score > best ? own : *t;
            best = fmax(best, score);
        }
    }
    /* It had many tile sizes to choose from. */
    return best > FEWEST_ODDS + 2 ? best : 0;
}

/* Whether the dK or dV that fail are those of heads with an empty row, and only those. */
static void read_keys(ac_search *s, const facts *all) {
    const ac_case *c = &s->scene->view;
    const int64_t queries = c->hq / c->hkv * c->sq;
    bool any = false;
    for (int64_t head = 0; head < c->b * c->hkv; head++) {
        bool empty = false, bad = false;
        for (const facts *f = all + head * queries; f < all + (head + 1) * queries; f++)
            empty |= f->judged && !f->kept;
        for (int64_t j = 0; j < c->skv; j++)
            bad |= s->scene->bad[s->focus][head * c->skv + j];
        if (bad != empty && ac_case_keys(c, head / c->hkv))
            return;
        any |= !empty && ac_case_keys(c, head / c->hkv) && ac_case_queries(c, head / c->hkv);
    }
    if (any && s->scene->failed[s->focus] == AC_GATE_NONFINITE)
        ac_search_accept(
            s, ac_search_say(s, "not finite in just the heads that have a query with no keys"),
            NULL);
}

static void accept_rule(ac_search *s, const char *symptom, const trial *t) {
    const char *noun = ac_tensor_noun(&s->scene->view, s->focus);
    /* Such rows also have a last split with no keys, and the outputs cannot tell the two apart. */
    if (t->rule == FIRST_TILE && t->from_the_end)
        ac_search_accept(
            s,
            AC_SAY("%s is %s only in rows whose last tile or split of keys is wholly masked", noun,
                   symptom),
            AC_SAY(
                "that is as when a split is divided by its sum of 0, or when tiles are taken from "
                "the last to the first and a running max of -inf is subtracted from itself; it "
                "fits tiles of %" PRId64 " keys",
                t->tile));
    else
        ac_search_accept(s, AC_SAY("%s is %s only in rows %s", noun, symptom, rules[t->rule].rows),
                         t->rule == FIRST_TILE
                             ? AC_SAY("that fits tiles of %" PRId64 " keys", t->tile)
                             : g_strdup(rules[t->rule].why));
}

void ac_read_patterns(ac_search *s) {
    const ac_scene *scene = s->scene;
    const ac_case *c = &scene->view;
    if (scene->failed[s->focus] > AC_GATE_MAX || !ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS))
        return;
    g_autofree facts *all = gather_facts(scene);
    if (ac_tensor_tokens(s->focus) == AC_KEY_TOKENS) {
        read_keys(s, all);
        return;
    }
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++)
        all[row].bad = scene->bad[s->focus][row];
    bool sharp = false;
    const char *symptom = symptom_of(scene, s->focus, &sharp);
    trial trials[RULES];
    double scores[RULES], best = 0;
    for (int rule = 0; rule < RULES; rule++) {
        trials[rule] = (trial){scene, all, .rule = rule};
        const bool applies = (sharp || rules[rule].of_finite) && rules[rule].pass != !s->pass &&
                             (rule < FIRST_TILE || scene->failed[s->focus] == AC_GATE_NONFINITE);
        scores[rule] = !applies             ? 0
                       : rule == FIRST_TILE ? best_tiles(&trials[rule])
                                            : score_of(&trials[rule]);
        best = fmax(best, scores[rule]);
    }
    for (int rule = 0; rule < RULES; rule++)
        if (scores[rule] && scores[rule] >= 0.97 * best &&
            !(rule > FIRST_TILE && rule < PADDING && s->accounts->len) &&
            !(rule > LOWEST && scores[LOWEST] >= 0.97 * best))
            accept_rule(s, symptom, &trials[rule]);
}
