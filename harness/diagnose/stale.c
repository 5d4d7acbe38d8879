/* What a kernel may keep from the call before: an input, a setting, or its outputs. */
#include "cases/earlier.h"
#include "harness/diagnose/catalogue.h"

/* The data are the earlier call's truth, which is added to `factor` times this call's. */
static void predict_earlier(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, double *out) {
    const double *before = ((const ac_truth *)m->data)->value[tensor];
    const int64_t width = ac_scene_shape(m->scene, tensor).n[3];
    for (int64_t at = rows.begin * width; at < rows.end * width; at++)
        out[at] = before[at] + (m->factor ? m->scene->truth.value[tensor][at] : 0);
}

static void read_outputs(ac_search *s, const ac_inputs *earlier, double factor, const char *what) {
    g_auto(ac_truth) truth;
    ac_truth_compute(&truth, earlier, &AC_DEFAULT_ACCURACY);
    ac_mistake m = ac_mistake_none(s->scene);
    m.data = &truth;
    m.factor = factor;
    ac_search_try_reading(s, &m, predict_earlier, ac_search_say(s, "%s", what), NULL);
}

static void try_inputs(ac_search *s, const ac_inputs *earlier) {
    const ac_inputs *inputs = &s->scene->inputs;
    ac_mistake all = ac_mistake_none(s->scene);
    ac_tensor_set changed = 0;
    AC_FOR_TENSORS (tensor, AC_INPUTS) {
        const float *now = inputs->tensors.at[tensor];
        if (!now || !memcmp(now, earlier->tensors.at[tensor],
                            ac_tensor_elements(&inputs->c, tensor) * sizeof *now))
            continue;
        ac_mistake m = ac_mistake_none(s->scene);
        all.seen.tensors.at[tensor] = m.seen.tensors.at[tensor] = earlier->tensors.at[tensor];
        changed |= AC_SET(tensor);
        ac_search_try(s, &m,
                      AC_SAY("%s is stale: the kernel uses that of the call before",
                             ac_tensor_noun(&s->scene->view, tensor)),
                      NULL);
    }
    g_autofree char *nouns = ac_tensor_nouns(&s->scene->view, changed);
    if (changed & (changed - 1))
        ac_search_try(
            s, &all, AC_SAY("%s are stale: the kernel uses those of the call before", nouns), NULL);
}

void ac_try_stale(ac_search *s) {
    const ac_case *c = &s->scene->inputs.c;
    if (!c->changed || !ac_search_goes_on(s))
        return;
    g_auto(ac_inputs) earlier;
    ac_earlier_inputs(&earlier, &s->scene->inputs);
    try_inputs(s, &earlier);
    ac_mistake m = ac_mistake_none(s->scene);
    m.seen.c.scale = earlier.c.scale;
    ac_search_try(s, &m, AC_SAY("the scale is stale: the kernel uses that of the call before"),
                  NULL);
    for (int queries = 0; queries < 2; queries++) {
        m = ac_mistake_none(s->scene);
        m.seen.c.kvlens = earlier.c.kvlens;
        m.seen.c.qlens = queries ? earlier.c.qlens : c->qlens;
        ac_search_try(
            s, &m,
            AC_SAY("the sequences' lengths are stale: the kernel uses those of the call before"),
            NULL);
    }
    if (c->rows)
        return;
    read_outputs(s, &earlier, 0, "the right answer for the call before");
    if (!s->accounts->len)
        read_outputs(s, &earlier, 1,
                     "added to what the call before left, as when an accumulator is not cleared");
}
