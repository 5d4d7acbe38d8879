/* The probe's program: runs each instruction of a device library, and prints a verdict for each. */
#include "verdict.h"

#include <dlfcn.h>

enum { ALL_MATCH, SOME_DIFFER, BAD_USAGE, NOT_PROBED };

static int not_probed(const char *reason) {
    printf("not probed: %s\n", reason);
    return NOT_PROBED;
}

static const char *run(const ac_runtime *runtime, const probe_instruction *instruction,
                       const probe_tile *given, probe_tile *got) {
    const size_t bytes = INPUT_TILES * sizeof *given;
    void *tiles = NULL;
    const char *trouble = runtime->allocate(bytes, &tiles);
    if (trouble)
        return trouble;
    trouble = runtime->copy(tiles, given, bytes, 1);
    if (!trouble)
        trouble = runtime->begin();
    if (!trouble) {
        double seconds;
        instruction->launch(tiles, INPUT_TILES);
        trouble = runtime->finish(&seconds);
    }
    if (!trouble)
        trouble = runtime->copy(got, tiles, bytes, 0);
    runtime->release(tiles);
    return trouble;
}

static int probe(const probe_library *library, const ac_runtime *runtime) {
    probe_tile given[INPUT_TILES], got[INPUT_TILES];
    int probed = 0, matched = 0;
    for (int n = 0; n < library->count; n++) {
        const probe_instruction *instruction = &library->instructions[n];
        const probe_format *format = &probe_formats[instruction->operands];
        inputs_make(format, given);
        const char *trouble = run(runtime, instruction, given, got);
        printf("%s (%s): ", format->name, instruction->name);
        if (trouble)
            return not_probed(trouble);
        if (!got->ran) {
            printf("not probed: it needs a device and a build for %s\n", instruction->targets);
            continue;
        }
        probed++;
        matched += verdict_write(stdout, format, given, got);
    }
    if (!probed)
        return NOT_PROBED;
    return matched == probed ? ALL_MATCH : SOME_DIFFER;
}

static bool configure(const probe_library *library, ac_kernel *device, char *word) {
    char *equals = strchr(word, '=');
    const char *trouble = "an option is written key=value";
    if (equals) {
        *equals = 0;
        trouble = library->configure(device, &(ac_option){.key = word, .value = equals + 1});
    }
    if (trouble)
        fprintf(stderr, "probe: %s: %s\n", word, trouble);
    return !trouble;
}

int main(int argc, char **argv) {
    if (argc < 2 || argv[1][0] == '-') {
        fputs("usage: probe PATH/LIBRARY.so [device=N]\n", stderr);
        return BAD_USAGE;
    }
    /* A driver that crashes must not take the earlier verdicts with it. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    void *handle = dlopen(argv[1], RTLD_NOW);
    void *symbol = handle ? dlsym(handle, "attncheck_probe") : NULL;
    if (!symbol)
        return not_probed(dlerror());
    const probe_library *(*entry)(void);
    memcpy(&entry, &symbol, sizeof entry);
    const probe_library *library = entry();

    ac_kernel device = {.size = sizeof device};
    for (int n = 2; n < argc; n++)
        if (!configure(library, &device, argv[n]))
            return BAD_USAGE;
    const char *trouble = library->open(&device);
    if (trouble)
        return not_probed(trouble);
    printf("%s: %s\n", device.emulated ? "EMULATED, not run on hardware" : "device", device.device);
    return probe(library, device.runtime);
}
