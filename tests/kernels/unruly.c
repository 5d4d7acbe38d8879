/* The cpu kernel with bad conduct, for the harness's tests. --opt do=WHAT chooses it; it strikes on
 * problems with sq = 13, so that the cases around show whether the run went on. Among ranks, it
 * strikes on rank 1. */
#include "cpu.h"

#include <fenv.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char what[64];

static bool does(const char *name) {
    return !strcmp(what, name);
}

static bool strikes(const ac_problem *p) {
    const char *rank = getenv("RANK");
    return p->sq == 13 && (!rank || !strcmp(rank, "1"));
}

static void hang(pid_t shown) {
    printf("hanging as %d\n", shown);
    for (;;)
        pause();
}

static const char *configure(ac_kernel *self, const ac_option *option) {
    if (strcmp(option->key, "do") != 0)
        return cpu_configure(self, option);
    snprintf(what, sizeof what, "%s", option->value);
    if (does("forward-only")) {
        self->backward = NULL;
        self->lse_base = AC_LSE_NONE;
    }
    if (does("no-features"))
        self->features = 0;
    if (does("no-gqa"))
        self->features &= ~AC_FEATURE_GQA;
    if (does("hang-while-told") && !access("no-window", F_OK))
        self->features &= ~AC_FEATURE_WINDOW;
    if (does("no-strides"))
        self->features &= ~AC_FEATURE_STRIDES;
    if (does("not-supplied"))
        self->features &= ~(AC_FEATURE_SUPPLIED | AC_FEATURE_POSITIONS);
    if (does("no-dbias"))
        self->features &= ~AC_FEATURE_DBIAS;
    if (does("no-mask-report"))
        self->features |= AC_FEATURE_OWN_DROPOUT;
    if (does("other-lse")) {
        self->lse_base = AC_LSE_BASE2;
        self->empty_lse = INFINITY;
        self->backward = NULL;
    }
    return NULL;
}

static const char *open_device(ac_kernel *self) {
    (void)self;
    if (does("crash-on-load"))
        abort();
    if (does("hang-on-load"))
        hang(getpid());
    if (does("command-ci-on-load"))
        return "no\n::error::one";
    for (char **setting = environ; does("show-environment") && *setting; setting++)
        puts(*setting);
    return does("no-device") ? "no device was found" : NULL;
}

static const char *query(void *state, const ac_problem *p, ac_plan *plan) {
    cpu_query(state, p, plan);
    if (does("hide-habits"))
        plan->habits = 0;
    if (does("claim-exact"))
        plan->forward_class = plan->backward_class = AC_CLASS_EXACT;
    if (does("show-positions") && p->q_positions)
        printf("first key %d, last query %d\n", ac_load_int(p->kv_positions, 0, 0, 0, 0),
               ac_load_int(p->q_positions, 0, 0, p->sq - 1, 0));
    if (does("narrow") && p->d > 32)
        return "d is over 32";
    if (!strikes(p))
        return NULL;
    if (does("crash-in-query"))
        abort();
    if (does("bad-class"))
        plan->forward_class = (ac_class)9;
    if (does("huge-workspace"))
        plan->workspace_bytes = (size_t)1 << 50;
    if (does("negative-workspace"))
        plan->workspace_bytes = (size_t)-4096;
    if (does("command-ci"))
        return "no\n::error::one\n \u00A0::stop-commands::x ##[error]two ##vso[task.complete]";
    return does("decline") ? "<b>13 is unlucky</b> & \x01\xff" : NULL;
}

static void change_lse(const ac_problem *p) {
    for (int64_t i = 0; i < p->sq; i++) {
        const float lse = ac_load(p->lse, 0, 0, i, 0);
        ac_store(p->lse, 0, 0, i, 0, isinf(lse) ? INFINITY : lse * (float)M_LOG2E);
    }
}

static void misbehave(void *state, const ac_problem *p) {
    if (does("crash"))
        raise(SIGILL);
    if (does("stop"))
        raise(SIGSTOP);
    if (does("exit"))
        exit(0);
    if (does("hang") || does("hang-with-child"))
        hang(does("hang") ? getpid() : fork());
    if (does("hang-with-daemon"))
        hang(fork() ? getpid() : setsid());
    /* Nothing that a run records changes when this file is taken away. */
    if (does("hang-while-told") && !access("hang", F_OK))
        hang(getpid());
    if (does("fork"))
        (void)!fork();
    for (int n = 0; does("print") && n < 100000; n++)
        puts("chatter");
    if (does("round-up"))
        fesetround(FE_UPWARD);
    if (does("write-past-end"))
        ac_store(p->o, 0, 0, p->sq, 0, 0);
    if (does("write-before"))
        ac_store(p->lse, 0, 0, -1, 0, 0);
    if (does("write-between-rows"))
        ac_store(p->o, 0, 0, 2, p->dv, 0);
    if (does("add-past-end"))
        ac_store(p->o, 0, 0, p->sq, 0, ac_load(p->o, 0, 0, p->sq, 0) + 1);
    if (does("write-far"))
        ac_store(p->o, 0, 0, 0, 1 << 20, 0);
    if (does("overrun-workspace")) {
        ac_plan plan = {0};
        cpu_query(state, p, &plan);
        ((char *)p->workspace)[plan.workspace_bytes] = 0;
    }
    if (does("change-input"))
        ac_store(p->k, 0, 0, 4, 5, 99);
    if (does("read-past-end"))
        ac_store(p->o, 0, 0, 3, 1, ac_load(p->o, 0, 0, 3, 1) + 0 * ac_load(p->v, 0, 0, p->skv, 0));
    if (does("one-wrong"))
        ac_store(p->o, 0, 0, 7, 3, ac_load(p->o, 0, 0, 7, 3) + 0.25F);
}

static const char *forward(void *state, const ac_problem *p) {
    if (does("no-features") && p->q->strides[2] != p->d)
        return "it was given strides";
    if (does("hang-while-told"))
        printf("called with sq=%d\n", (int)p->sq);
    if (strikes(p) && does("error"))
        return "out of registers";
    if (strikes(p) && does("write-nothing"))
        return NULL;
    ac_problem seen = *p;
    seen.diagonal += does("mask-off-by-one");
    if (does("no-mask-report"))
        seen.features &= ~AC_FEATURE_OWN_DROPOUT;
    cpu_forward(state, &seen);
    if (does("other-lse") || does("undeclared-lse"))
        change_lse(p);
    if (strikes(p))
        misbehave(state, p);
    return NULL;
}

static const char *backward(void *state, const ac_problem *p) {
    cpu_backward(state, p);
    if (strikes(p) && does("crash-in-backward"))
        abort();
    if (strikes(p) && does("change-o-in-backward"))
        ac_store(p->o, 0, 0, 0, 0, 99);
    for (int64_t n = 0; does("zero-dq") && n < p->b * p->hq * p->sq * p->d; n++)
        ac_store(p->dq, n / p->d / p->sq / p->hq, n / p->d / p->sq % p->hq, n / p->d % p->sq,
                 n % p->d, 0);
    return NULL;
}

const ac_kernel *attncheck_kernel(void) {
    static ac_kernel table;
    static cpu_kernel cpu;
    cpu_describe(&table, &cpu);
    table.name = "unruly";
    /* Most of its misconduct would break these claims too. */
    table.deterministic = table.batch_invariant = 0;
    table.configure = configure;
    table.open = open_device;
    table.query = query;
    table.forward = forward;
    table.backward = backward;
    return &table;
}
