/* attncheck explain: what a failing kernel does, what triggers that, and where its errors lie. */
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/exec/reruns.h"
#include "harness/explain/inquiry.h"
#include "harness/explain/suspects.h"
#include "harness/explain/trigger.h"
#include "harness/judge/classify.h"
#include "harness/session/from_python.h"

enum { MOST_SHOWN = 5 };

/* No step is begun after these. They leave room, within 30 s, for one that has been. */
enum { READING_SECONDS = 9, TRIGGER_SECONDS = 14, INQUIRY_SECONDS = 22, LAST_SECONDS = 24 };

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

/* What is asked for, and when it began. */
typedef struct {
    ac_trials *trials; /* NULL for a file of outputs */
    bool guesses;
    gint64 start, last; /* `last` is the limit that was last set */
} request;

/* Sets the limit for the next step. Time that the kernel has taken since the last does not count.
 */
static gint64 allow_until(request *r, int seconds) {
    if (r->trials && r->trials->deadline)
        r->start += r->trials->deadline - r->last;
    r->last = r->start + seconds * G_TIME_SPAN_SECOND;
    if (r->trials)
        r->trials->deadline = r->last;
    return r->last;
}

static void print_trigger(const ac_trigger *trigger) {
    if (!trigger->sentence)
        return;
    printf("\nWhat triggers it:\n  %s\n", trigger->sentence);
    if (trigger->cut_short)
        puts("  The search was cut short, so there may be more conditions.");
    for (guint i = 0; i < trigger->evidence->len; i++)
        printf("    %s\n", (const char *)trigger->evidence->pdata[i]);
}

static void print_diagnosis(const ac_inquiry *q) {
    puts("\nDiagnosis:");
    const json_t *first = json_array_get(q->accounts, 0);
    if (!first)
        puts("  None. No mistake that was tried gives these outputs.");
    else
        printf("  %s\n", ac_record_text(first, "cause"));
    if (*ac_record_text(first, "detail"))
        printf("  %s\n", ac_record_text(first, "detail"));
    for (size_t n = 1; n < MIN(json_array_size(q->accounts), MOST_SHOWN); n++)
        printf("%s    %s\n",
               n == 1 ? "  These give the same outputs, and were not ruled out:\n" : "",
               ac_record_text(json_array_get(q->accounts, n), "cause"));
    if (q->elsewhere)
        printf("  %s\n", q->elsewhere);
    if (q->remark && q->depth < AC_MECHANISM)
        printf("  %s\n", q->remark);
}

static void print_places(const ac_verdict *verdict, const json_t *record) {
    puts("\nWhere the errors lie:");
    print_passes(verdict);
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        print_tensor(name, tensor);
    if (verdict->other_failure)
        printf("  %s\n", ac_record_text(record, "reason"));
    fflush(stdout);
}

static bool print_guesses(const ac_evidence *e, GError **error) {
    g_autoptr(GPtrArray) similar = g_ptr_array_new_with_free_func(g_free);
    if (!ac_explain_by_faults(e, similar, ac_terminal_progress, error))
        return false;
    print_list("A guess, from planted faults that give the same outputs:", e->findings);
    if (!e->findings->len)
        print_list("A guess, from planted faults whose errors are of the same size:", similar);
    return true;
}

static bool explain_numbers(request *r, const ac_inputs *inputs, const ac_tensors *outputs,
                            ac_verdict *verdict, const json_t *record, GError **error) {
    g_auto(ac_inquiry) q = {r->trials, inputs, outputs, .verdict = verdict};
    g_auto(ac_trigger) trigger = {.simplest = inputs->c};
    allow_until(r, READING_SECONDS);
    if (!ac_inquiry_begin(&q, error))
        return false;
    allow_until(r, TRIGGER_SECONDS);
    if (r->trials && !ac_trigger_find(r->trials, inputs, verdict, &trigger, error))
        return false;
    allow_until(r, INQUIRY_SECONDS);
    if (r->trials && !ac_inquiry_pursue(&q, &trigger.simplest, error))
        return false;
    ac_terminal_progress(0, 0, NULL);
    print_diagnosis(&q);
    print_trigger(&trigger);
    print_places(verdict, record);

    g_autoptr(GPtrArray) findings = g_ptr_array_new_with_free_func(g_free);
    const ac_evidence e = {inputs, outputs, verdict, findings, allow_until(r, LAST_SECONDS)};
    if (g_get_monotonic_time() > e.deadline)
        return true;
    if (!ac_verdict_classify(verdict, &(ac_cache){0}, inputs, outputs, error) ||
        !ac_explain_by_declarations(&e, error))
        return false;
    print_list("What would allow it:", findings);
    g_ptr_array_set_size(findings, 0);
    return !r->guesses || q.depth == AC_MECHANISM || print_guesses(&e, error);
}

static bool explain_pass(request *r, const ac_case *c, GError **error) {
    puts("  its error is rounding; there is nothing to explain");
    g_autofree char *id = NULL;
    allow_until(r, TRIGGER_SECONDS);
    if (r->trials && !c->changed && !ac_inquiry_second_call(r->trials, c, &id, error))
        return false;
    if (id)
        printf("  It fails as a second call, so the kernel keeps something from one call to the "
               "next:\n    %s\n",
               id);
    else if (!r->trials && !c->changed)
        puts("  If it failed in a longer run, the kernel may keep something from one call to "
             "the next.\n  Add changed=k, or another value of that case key, to make it a "
             "second call.");
    return true;
}

static bool explain_conduct(request *r, const ac_inputs *inputs, const ac_verdict *verdict,
                            int reruns, GError **error) {
    g_auto(ac_trigger) trigger = {0};
    allow_until(r, INQUIRY_SECONDS);
    r->trials->reruns = reruns;
    if (!ac_trigger_find(r->trials, inputs, verdict, &trigger, error))
        return false;
    print_trigger(&trigger);
    return true;
}

static ac_exit explain(request *r, const ac_inputs *inputs, ac_tensors *outputs,
                       ac_verdict *verdict, int reruns, GError **error) {
    bool any = false;
    r->start = g_get_monotonic_time();
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        any |= outputs->at[tensor] != NULL;
    if (any && !ac_verdict_judge(verdict, &(ac_cache){0}, inputs, outputs, error))
        return AC_EXIT_INTERNAL;
    g_autoptr(json_t) record = ac_recording_case(inputs, verdict, NULL);
    printf("%s %s\n", ac_record_label(record), ac_record_text(record, "case"));
    if (verdict->status && verdict->cause != AC_CAUSE_NUMERICS)
        printf("  %s\n", ac_record_text(record, "reason"));
    fflush(stdout);
    if (verdict->cause == AC_CAUSE_NUMERICS)
        explain_numbers(r, inputs, outputs, verdict, record, error);
    else if (verdict->status == AC_PASSED)
        explain_pass(r, &inputs->c, error);
    else if (verdict->status == AC_FAILED && r->trials)
        explain_conduct(r, inputs, verdict, reruns, error);
    return verdict->status == AC_SKIPPED ? AC_EXIT_UNTESTED : (ac_exit)verdict->status;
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
    gboolean replay = FALSE, no_guess = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("case", FILENAME, &id, "ID", "The case to run the kernel on"),
        AC_OPTION("inputs", NONE, &replay, NULL, "Run the kernel on the inputs of the file"),
        AC_OPTION("no-guess", NONE, &no_guess, NULL, "Do not compare it with the planted faults"),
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
        ac_fail(error, AC_EXIT_USAGE, "--keys describes a file; put these case keys in the --case");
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
    ac_trials trials = {&s.runner, .progress = ac_terminal_progress};
    request r = {runs ? &trials : NULL, .guesses = !no_guess};
    return ready ? explain(&r, &capture.inputs, &capture.outputs, &verdict, s.reruns, error)
                 : AC_EXIT_USAGE;
}
