/* Weights whose error is a function of one thing, such as the score; or is noise that grows with
 * it.
 */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/table.h"

enum { MOST_POINTS = 1 << 17, MOST_PIECES = 24, POINTS_IN_A_PIECE = 40, SWEEPS = 30 };
enum { SCORE, BIAS, DISTANCE };

/* y is the log of an entry's ratio. */
typedef struct {
    int64_t row;
    double x, y;
} point;

static GArray *points_of(const ac_table *t, int feature) {
    GArray *points = g_array_new(FALSE, FALSE, sizeof(point));
    const int64_t worst = t->s->pass == AC_FORWARD ? t->s->scene->worst[AC_O] : 0;
    for (int64_t n = 0; n < t->rows && points->len < MOST_POINTS; n++) {
        const int64_t row = (worst + n) % t->rows;
        for (int64_t j = 0, at = row * t->keys; j < t->keys; j++, at++) {
            const double xs[] = {t->scores[at], t->biases[at], (double)(j - t->positions[row])};
            const point p = {row, xs[feature], logf(t->ratios[at])};
            if (ac_table_is_clear(t, at))
                g_array_append_val(points, p);
        }
    }
    return points;
}

/* Takes each row's mean from its points, and returns the rms that is left. */
static double centre_rows(point *points, size_t count) {
    double squares = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        double sum = 0;
        for (end = first; end < count && points[end].row == points[first].row; end++)
            sum += points[end].y;
        for (size_t n = first; n < end; n++) {
            points[n].y -= sum / (double)(end - first);
            squares += points[n].y * points[n].y;
        }
    }
    return sqrt(squares / (double)count);
}

/* A straight line on each of some equal stretches of x. */
typedef struct {
    double low, step;
    int pieces;
    double offsets[MOST_PIECES], slopes[MOST_PIECES];
} curve;

static int piece_of(const curve *c, double x) {
    return CLAMP((int)((x - c->low) / c->step), 0, c->pieces - 1);
}

static double curve_at(const curve *c, double x) {
    return c->offsets[piece_of(c, x)] + c->slopes[piece_of(c, x)] * x;
}

/* Fits what is left of the points, adds that to the curve, and takes it from them. */
static void sweep(curve *c, point *points, size_t count) {
    struct {
        double n, x, y, xx, xy;
    } sums[MOST_PIECES] = {0};
    for (const point *p = points; p < points + count; p++) {
        const int k = piece_of(c, p->x);
        sums[k].n++;
        sums[k].x += p->x;
        sums[k].y += p->y;
        sums[k].xx += p->x * p->x;
        sums[k].xy += p->x * p->y;
    }
    curve more = *c;
    for (int k = 0; k < c->pieces; k++) {
        const double n = MAX(sums[k].n, 1), spread = sums[k].xx - sums[k].x * sums[k].x / n;
        more.slopes[k] =
            spread > 1e-9 * sums[k].xx ? (sums[k].xy - sums[k].x * sums[k].y / n) / spread : 0;
        more.offsets[k] = (sums[k].y - more.slopes[k] * sums[k].x) / n;
        c->slopes[k] += more.slopes[k];
        c->offsets[k] += more.offsets[k];
    }
    for (point *p = points; p < points + count; p++)
        p->y -= curve_at(&more, p->x);
}

/* The curve near each end, beside its middle. */
static char *describe(const curve *c, const point *points, size_t count, int feature) {
    static const char *const nouns[] = {"score", "bias", "key's offset from the diagonal"};
    g_autofree double *xs = ac_doubles(count);
    for (size_t n = 0; n < count; n++)
        xs[n] = points[n].x;
    qsort(xs, count, sizeof *xs, ac_compare_doubles);
    const double low = xs[count / 50], middle = xs[count / 2], high = xs[count - 1 - count / 50];
    return AC_SAY(
        "against a key whose %s is %.3g, the logit is off by %+.3g at %.3g, and by %+.3g at %.3g",
        nouns[feature], middle, curve_at(c, low) - curve_at(c, middle), low,
        curve_at(c, high) - curve_at(c, middle), high);
}

static bool read_curve(const ac_table *t, int feature, const char *cause) {
    g_autoptr(GArray) array = points_of(t, feature);
    point *points = (point *)(void *)array->data;
    curve c = {INFINITY, .pieces = (int)MIN(array->len / POINTS_IN_A_PIECE, MOST_PIECES)};
    double high = -INFINITY;
    for (guint n = 0; n < array->len; n++) {
        c.low = fmin(c.low, points[n].x);
        high = fmax(high, points[n].x);
    }
    if (c.pieces < 2 || high == c.low)
        return false;
    c.step = (high - c.low) / c.pieces;
    const double before = centre_rows(points, array->len);
    double after = before;
    for (int n = 0; n < SWEEPS; n++) {
        sweep(&c, points, array->len);
        after = centre_rows(points, array->len);
    }
    return before > 3 * ac_table_noise(t) &&
           after < fmin(fmax(before / 10, 1.5 * ac_table_noise(t)), before / 2) &&
           ac_table_try(t, 0.25, g_strdup(cause), describe(&c, points, array->len, feature));
}

bool ac_table_read_curves(const ac_table *t) {
    const ac_case *c = &t->s->scene->view;
    return read_curve(t, SCORE,
                      c->softcap ? "the softcap applies the wrong function to the scores"
                                 : "the weights are some other function of the scores than exp, as "
                                   "they are if exp is inexact or the scores are clamped") ||
           read_curve(
               t, BIAS,
               "some other function of the bias is added to the scores than the bias itself") ||
           read_curve(
               t, DISTANCE,
               c->alibi
                   ? "ALiBi adds the wrong function of the distance between query and key"
                   : "the scores get a term that depends on the distance between query and key");
}

static int by_size(const void *left, const void *right) {
    const double a = fabs(((const point *)left)->x), b = fabs(((const point *)right)->x);
    return (a > b) - (a < b);
}

static double rms_of(const point *points, size_t count) {
    double squares = 0;
    for (size_t n = 0; n < count; n++)
        squares += points[n].y * points[n].y;
    return sqrt(squares / (double)count);
}

/* Noise is in every weight, is as often above as below, and differs between neighbours. */
static bool is_noise(const point *points, size_t count) {
    double products = 0, squares = 0, cubes = 0, fourths = 0;
    for (size_t n = 1; n < count; n++) {
        products += points[n].y * points[n - 1].y;
        squares += points[n].y * points[n].y;
        cubes += pow(points[n].y, 3);
        fourths += pow(points[n].y, 4);
    }
    const double variance = squares / (double)count;
    return products < 0.3 * squares && fabs(cubes) < squares * sqrt(variance) &&
           fourths < 12 * squares * variance;
}

/* The relative error in a weight that would give the rows' sums the errors that they have. Errors
 * that come before the sum is taken do not show in it. */
static double noise_in_sums(const ac_table *t) {
    double errors = 0, squares = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        double error = 0;
        for (int64_t at = row * t->keys; at < (row + 1) * t->keys; at++) {
            error += ac_table_is_clear(t, at) ? t->weights[at] - t->expected[at] : 0;
            squares += ac_table_is_clear(t, at) ? t->expected[at] * t->expected[at] : 0;
        }
        errors += error * error;
    }
    return sqrt(errors / squares);
}

bool ac_table_read_noise(const ac_table *t) {
    g_autoptr(GArray) array = points_of(t, SCORE);
    point *points = (point *)(void *)array->data;
    const size_t fifth = array->len / 5;
    if (fifth < POINTS_IN_A_PIECE)
        return false;
    const double all = centre_rows(points, array->len);
    if (!is_noise(points, array->len))
        return false;
    g_array_sort(array, by_size);
    const double small = rms_of(points, fifth), large = rms_of(points + array->len - fifth, fifth);
    if (all < 2 * ac_table_noise(t) ||
        all > 64 * ac_dtype_unit(t->s->scene->truth.precision.compute) + 0x1p-5)
        return false;
    const double units = all / ac_dtype_unit(AC_FP16);
    const char *like = t->s->scene->view.dtype != AC_FP32 || units < 0.3 ? ""
                       : units < 2  ? ". That is about what fp16 or tf32 would leave"
                       : units < 16 ? ". That is about what bf16 would leave"
                                    : "";
    return ac_table_try(
        t, 0.6,
        AC_SAY(large > 1.3 * small || noise_in_sums(t) < (all + ac_table_noise(t)) / 2
                   ? "the scores are computed or held in too few bits, as when Q times K is summed "
                     "in 16 bits"
                   : "the weights have lost digits, in the scores, in exp or in P itself"),
        AC_SAY("the weights are off by %.2g%% where the score is small and by %.2g%% where it is "
               "large, and rounding explains %.2g%%%s",
               100 * small, 100 * large, 100 * ac_table_noise(t), like));
}
