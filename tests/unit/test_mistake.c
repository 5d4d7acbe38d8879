#include "cases/draw.h"
#include "harness/diagnose/mistake.h"
#include "support.h"

/* A scene needs outputs, and any will do. */
static size_t differences(const ac_case *c) {
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, c);
    g_auto(ac_tensors) outputs = {0};
    ac_tensor_set made[AC_PASS_COUNT] = {0};
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!ac_tensor_present(c, tensor))
            continue;
        outputs.at[tensor] = g_new0(float, ac_tensor_elements(c, tensor));
        made[ac_tensor_pass(tensor)] |= AC_SET(tensor);
    }
    const ac_verdict verdict = {.accuracy = AC_DEFAULT_ACCURACY};
    g_auto(ac_scene) scene;
    cr_assert(ac_scene_init(&scene, &verdict, &(ac_cache){0}, &inputs, &outputs, NULL));
    const ac_mistake none = ac_mistake_none(&scene);
    size_t wrong = 0;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT && made[pass]; pass++) {
        g_auto(ac_values) values;
        ac_values_init(&values, &scene, made[pass]);
        ac_mistake_pass(&none, pass, &values);
        AC_FOR_SET (tensor, made[pass]) {
            for (size_t at = 0; at < ac_tensor_elements(&scene.view, tensor); at++) {
                const double x = scene.truth.value[tensor][at],
                             sigma = scene.truth.sigma[tensor][at];
                wrong += isfinite(sigma) && values.at[tensor][at] != x &&
                         !(fabs(values.at[tensor][at] - x) <= 1e-3 * sigma);
            }
        }
    }
    return wrong;
}

Test(mistake, without_one_the_model_is_the_reference) {
    int tried = 0, sampled = 0;
    for (int n = 0; n < 300; n++) {
        ac_case c;
        if (!ac_case_draw(&c, 20, n, 40, 8))
            continue;
        g_autofree char *plain = ac_case_id(&c), *id = g_strconcat(plain, ",rows=9", NULL);
        ac_case some;
        c = n % 3 == 0 && ac_case_parse(&some, id, NULL) ? some : c;
        cr_expect_eq(differences(&c), 0, "%s", c.rows ? id : plain);
        tried++;
        sampled += c.rows > 0;
    }
    cr_expect(tried > 100 && sampled > 10, "%d, %d", tried, sampled);
}
