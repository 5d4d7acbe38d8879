/* attncheck explain: where a failure's errors lie, and what would account for them. */
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/exec/reruns.h"
#include "harness/explain/suspects.h"
#include "harness/explain/trigger.h"
#include "harness/judge/classify.h"
#include "harness/session/from_python.h"

enum { MOST_SHOWN = 5 };

static void print_passes(const ac_verdict *verdict) {
    if (ac_verdict_pass_fails(verdict, AC_FORWARD))
        printf("  the forward pass is wrong%s\n",
               ac_verdict_pass_fails(verdict, AC_BACKWARD)
                   ? ", and the backward pass may only inherit that"
                   : "");
    else
        printf("  the backward pass is wrong%s\n", verdict->judged[AC_O] || verdict->judged[AC_LSE]
                                                       ? ", and the forward pass is right"
                                                       : "");
}

static void print_tensor(const char *name, const json_t *tensor) {
    const char *gate = ac_record_text(tensor, "failed_gate");
    const json_t *owner = json_object_get(json_object_get(tensor, "worst"), "owner");
    g_autofree char *ranks = ac_record_words(owner, "failing_ranks");
    if (!strcmp(gate, "non-finite"))
        printf("  %s: not finite, or wrong, in %s", name, ac_record_text(tensor, "where"));
    else if (!strcmp(gate, "max"))
        printf("  %s: |z| up to %.3g in %s", name, ac_record_real(tensor, "max_z"),
               ac_record_text(tensor, "where"));
    else if (!strcmp(gate, "rms"))
        printf("  %s: everywhere, with an rms z of %.3g", name, ac_record_real(tensor, "rms"));
    else if (*gate)
        printf("  %s: everywhere, with a gain of %+.3g u", name, ac_record_real(tensor, "gain"));
    if (*gate)
        printf("%s%s\n", *ranks ? "; on rank " : "", ranks);
}

static void print_list(const char *heading, const GPtrArray *list) {
    if (list->len)
        printf("\n%s\n", heading);
    for (guint i = 0; i < MIN(list->len, MOST_SHOWN); i++)
        printf("  %u. %s\n", i + 1, (const char *)list->pdata[i]);
    if (list->len > MOST_SHOWN)
        printf("  and %u more, which this case cannot tell apart\n", list->len - MOST_SHOWN);
}

static bool try_hypotheses(ac_evidence *e, GError **error) {
    g_autoptr(GPtrArray) findings = e->findings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) similar = g_ptr_array_new_with_free_func(g_free);
    int faults = 0;
    if (!ac_explain_by_faults(e, similar, &faults, ac_terminal_progress, error) ||
        !ac_explain_by_conventions(e, error) || !ac_explain_by_scale(e, error))
        return false;
    print_list("What accounts for it:", findings);
    const bool explained = findings->len;
    g_ptr_array_set_size(findings, 0);
    if (!ac_explain_by_declarations(e, error))
        return false;
    if (!explained)
        print_list("Errors of the same size, but not the same errors:", similar);
    print_list("What would allow it:", findings);
    if (!explained && !findings->len)
        printf("\nNothing that was tried accounts for it: %sthe rival conventions, a fitted scale "
               "and looser declarations.\n",
               faults ? "the planted faults, " : "");
    if (!faults)
        printf("\nThe planted faults are not run on a %s; `attncheck shrink` it first.\n",
               e->inputs->c.rows ? "sampled case" : "case this large");
    return true;
}

static ac_exit explain(const ac_inputs *inputs, ac_tensors *outputs, ac_verdict *verdict,
                       GError **error) {
    ac_cache none = {0};
    bool any = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        any |= outputs->at[tensor] != NULL;
    if (any && !ac_verdict_judge(verdict, &none, inputs, outputs, error))
        return AC_EXIT_INTERNAL;
    const bool numerics = verdict->cause == AC_CAUSE_NUMERICS;
    if (numerics && !ac_verdict_classify(verdict, &none, inputs, outputs, error))
        return AC_EXIT_INTERNAL;
    g_autoptr(json_t) record = ac_recording_case(inputs, verdict, NULL);
    printf("%s %s\n", ac_record_label(record), ac_record_text(record, "case"));
    if (!numerics) {
        printf("  %s\n", verdict->status ? ac_record_text(record, "reason")
                                         : "its error is rounding; there is nothing to explain");
        if (!verdict->status && !inputs->c.changed)
            puts("  If it failed in a longer run, the kernel may keep something from one call to "
                 "the next.\n  Add changed=k, or another value of that key, to make it a second "
                 "call.");
        return verdict->status == AC_SKIPPED ? AC_EXIT_UNTESTED : (ac_exit)verdict->status;
    }
    puts("\nWhere the errors lie:");
    print_passes(verdict);
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        print_tensor(name, tensor);
    if (verdict->other_failure)
        printf("  %s\n", ac_record_text(record, "reason"));
    fflush(stdout);
    try_hypotheses(&(ac_evidence){inputs, outputs, verdict, NULL}, error);
    return AC_EXIT_FAILED;
}

static void print_trigger(ac_session *s, const ac_inputs *inputs, const ac_verdict *verdict,
                          GError **error) {
    ac_trials trials = {&s->runner, verdict->cause == AC_CAUSE_NUMERICS ? 0 : s->reruns,
                        g_get_monotonic_time() + 12 * G_TIME_SPAN_SECOND, ac_terminal_progress};
    g_auto(ac_trigger) trigger;
    if (!ac_trigger_find(&trials, inputs, verdict, &trigger, error) || !trigger.sentence)
        return;
    printf("\nWhat triggers it:\n  %s\n", trigger.sentence);
    if (trigger.cut_short)
        puts("  The search was cut short, so there may be more conditions.");
    for (guint i = 0; i < trigger.evidence->len; i++)
        printf("    %s\n", (const char *)trigger.evidence->pdata[i]);
}

static bool load_case(ac_inputs *inputs, const char *id, GError **error) {
    ac_case c;
    if (!ac_case_parse(&c, id, error) || !ac_runner_fits(&c, true, 1, error))
        return false;
    ac_inputs_generate(inputs, &c);
    return true;
}

ac_exit ac_command_explain(ac_cli *cli, GError **error) {
    g_auto(ac_session) s = ac_terminal_session(cli->program);
    g_auto(ac_declaration) declaration = {0};
    g_autofree char *id = NULL;
    g_auto(GStrv) files = NULL;
    gboolean replay = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("case", FILENAME, &id, "ID", "The case to run the kernel on"),
        AC_OPTION("inputs", NONE, &replay, NULL, "Run the kernel on the inputs of the file"),
        AC_KEYS_OPTION(&s.keys),
        AC_OPTION("reruns", INT, &s.reruns, "N", "As for run"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_session_add_options(&s, options);
    ac_declaration_add_options(&declaration, options);
    if (!ac_cli_parse(cli, options, &files, error))
        return AC_EXIT_USAGE;
    g_autoptr(GString) declared = g_string_new(NULL);
    ac_declaration_describe(&declaration, declared);
    const bool runs = s.launch.spec || id || replay;
    if ((files ? g_strv_length(files) : 0) + (id != NULL) != 1 || (runs && declared->len)) {
        if (runs && declared->len)
            ac_fail(error, AC_EXIT_USAGE, "a kernel makes its own declaration, so leave out%s",
                    declared->str);
        else
            ac_fail(error, AC_EXIT_USAGE,
                    "give one file of outputs; or --kernel, with one --case or file of --inputs");
        return AC_EXIT_USAGE;
    }

    if (id && s.keys) {
        ac_fail(error, AC_EXIT_USAGE, "--keys describes a file; put these keys in the --case");
        return AC_EXIT_USAGE;
    }

    g_auto(ac_capture) capture = {0};
    if (id ? !load_case(&capture.inputs, id, error)
           : !ac_capture_read_any(&capture, *files, (ac_reading){s.launch.python, s.keys},
                                  runs ? AC_TO_RUN : AC_TO_JUDGE, error))
        return AC_EXIT_USAGE;
    g_auto(ac_verdict) verdict = {.accuracy = capture.accuracy, .lse = capture.lse};
    ac_execution execution = {0};
    const bool ready = runs ? ac_session_start(&s, error) &&
                                  ac_reruns_execute(&s.runner, &capture.inputs, s.reruns,
                                                    &execution, &verdict, error)
                            : ac_declaration_apply(&declaration, &verdict, error);
    if (runs)
        capture.outputs = execution.outputs;
    const ac_exit status =
        ready ? explain(&capture.inputs, &capture.outputs, &verdict, error) : AC_EXIT_USAGE;
    if (runs && status == AC_EXIT_FAILED && !*error)
        print_trigger(&s, &capture.inputs, &verdict, error);
    return status;
}
