#include "harness/diagnose/nouns.h"

const char *ac_tensor_noun(const ac_case *c, ac_tensor_id tensor) {
    static const char *const nouns[AC_TENSOR_COUNT] = {
        [AC_Q] = "Q",
        [AC_K] = "K",
        [AC_V] = "V",
        [AC_DO] = "dO",
        [AC_MASK] = "the mask",
        [AC_BIAS] = "the bias",
        [AC_PREBIAS] = "the pre-scale bias",
        [AC_SLOPES] = "the ALiBi slope",
        [AC_SINK] = "the sink",
        [AC_KEEP] = "the dropout mask",
        [AC_Q_SEGMENTS] = "the queries' segment id",
        [AC_KV_SEGMENTS] = "the keys' segment id",
        [AC_INDICES] = "the list of keys",
        [AC_BLOCK_INDICES] = "the list of blocks",
        [AC_PARENTS] = "the tree",
        [AC_SPANS] = "the list of spans",
        [AC_DLSE] = "dLSE",
        [AC_Q_DESCALE] = "Q's descale",
        [AC_K_DESCALE] = "K's descale",
        [AC_V_DESCALE] = "V's descale",
        [AC_K_SCALE] = "K's scale",
        [AC_V_SCALE] = "V's scale",
        [AC_K_ZERO] = "K's zero point",
        [AC_V_ZERO] = "V's zero point",
        [AC_K_HEAD_ZERO] = "K's zero point",
        [AC_V_HEAD_ZERO] = "V's zero point",
        [AC_O_DESCALE] = "O's descale",
        [AC_O] = "O",
        [AC_LSE] = "LSE",
        [AC_DQ] = "dQ",
        [AC_DK] = "dK",
        [AC_DV] = "dV",
        [AC_DBIAS] = "dBias",
        [AC_DPREBIAS] = "dPrebias",
        [AC_DSINK] = "dSink",
    };
    if (c->merge && (tensor == AC_BIAS || tensor == AC_V))
        return tensor == AC_V ? "each state's O" : "each state's LSE";
    return nouns[tensor] ? nouns[tensor] : ac_tensor_name(tensor);
}

char *ac_tensor_nouns(const ac_case *c, ac_tensor_set tensors) {
    GString *text = g_string_new(NULL);
    AC_FOR_SET (tensor, tensors) {
        const bool last = !(tensors >> tensor >> 1);
        g_string_append(text, !text->len ? "" : last ? " and " : ", ");
        g_string_append(text, ac_tensor_noun(c, tensor));
    }
    return g_string_free(text, FALSE);
}

char *ac_tensors_say(const ac_case *c, ac_tensor_set tensors, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *rest = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *nouns = ac_tensor_nouns(c, tensors);
    return g_strconcat(nouns, tensors & (tensors - 1) ? " are " : " is ", rest, NULL);
}
