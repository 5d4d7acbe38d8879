#include "harness/worker/plugin.h"

#include "harness/worker/world.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

void ac_plugin_text(char *field, const char *text) {
    snprintf(field, AC_WIRE_TEXT, "%s", text ? text : "");
}

const char *ac_plugin_load(ac_kernel *kernel, const char *source) {
    void *library = dlopen(source, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return dlerror();
    const ac_kernel *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(library, "attncheck_kernel");
    if (!entry)
        return "it does not export attncheck_kernel(); in C++, include kernel.h before defining it";
    const ac_kernel *table = entry();
    if (!table || table->size < offsetof(ac_kernel, forward) + sizeof table->forward)
        return "attncheck_kernel() must return a table whose size is sizeof(ac_kernel)";
    /* An older plugin's table is shorter, and what it lacks stays zero. */
    memcpy(kernel, table, table->size < sizeof *kernel ? table->size : sizeof *kernel);
    return NULL;
}

static const char *configure(ac_kernel *kernel, char *text) {
    if (!kernel->configure)
        return "this kernel has no options";
    char *equals = strchr(text, '=');
    if (!equals)
        return "an option is key=value";
    *equals = '\0';
    return kernel->configure(kernel, &(ac_option){text, equals + 1});
}

static const char *wrap(ac_kernel *kernel, const char *path) {
    /* MPI's own plugins look for its symbols. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    void (*entry)(ac_kernel *) = NULL;
    if (!library || !(*(void **)&entry = dlsym(library, "attncheck_wrap")))
        return dlerror();
    entry(kernel);
    /* One pass is now many calls of the kernel. */
    kernel->seconds = NULL;
    return NULL;
}

/* Takes options up to `--` or their end. */
static const char *start(ac_kernel *kernel, char ***options, ac_wire_hello *hello) {
    for (; **options && strcmp(**options, "--") != 0; ++*options) {
        const char *complaint = configure(kernel, **options);
        if (complaint) {
            hello->status = AC_HELLO_MISUSED;
            return complaint;
        }
    }
    if (kernel->features & AC_FEATURE_PER_RANK && !getenv("ATTNCHECK_RANKS")) {
        kernel->close = NULL;
        return NULL;
    }
    return kernel->open ? kernel->open(kernel) : NULL;
}

void ac_plugin_open(ac_kernel *kernel, ac_wrappers *wrappers, ac_loader *load, const char *source,
                    char **options, ac_wire_hello *hello) {
    *kernel = (ac_kernel){0};
    hello->status = AC_HELLO_UNAVAILABLE;
    const char *trouble = load(kernel, source);
    trouble = trouble ? trouble : start(kernel, &options, hello);
    if (!trouble && kernel->runtime)
        ac_mirror_wrap(kernel, &wrappers->mirror);
    if (!trouble && kernel->limits)
        trouble = ac_limits_wrap(kernel, &wrappers->limited);
    if (!trouble && *options) {
        trouble = wrap(kernel, options[1]);
        options += 2;
        trouble = trouble ? trouble : start(kernel, &options, hello);
    }
    if (hello->status == AC_HELLO_MISUSED) {
        snprintf(hello->message, sizeof hello->message, "--opt %s: %s", *options, trouble);
        return;
    }
    if (!trouble && !kernel->forward)
        trouble = "its table has no forward function";
    if (!trouble && (unsigned)kernel->lse_base > AC_LSE_BASE2)
        trouble = "its table has an unknown lse_base";
    /* It is copied now, since looking for MPI frees the text that dlerror gave. */
    if (trouble)
        snprintf(hello->message, sizeof hello->message, "%s", trouble);
    if (!ac_world_is_whole(hello->message, sizeof hello->message) || trouble)
        return;
    hello->status = AC_HELLO_READY;
    ac_plugin_text(hello->name, kernel->name);
    ac_plugin_text(hello->version, kernel->version);
    ac_plugin_text(hello->device, kernel->device);
    hello->features = kernel->features;
    hello->deterministic = kernel->deterministic;
    hello->batch_invariant = kernel->batch_invariant;
    hello->recovers = kernel->recovers;
    hello->emulated = kernel->emulated;
    hello->has_backward = kernel->backward != NULL;
    hello->lse_base = kernel->lse_base;
    hello->empty_lse = kernel->empty_lse;
    hello->limits = wrappers->limited.limits;
}
