/* attncheck-worker PLUGIN [key=value...]: runs a kernel for the judge, which never loads one.
 * It links only libc, so that a plugin's own BLAS or HDF5 cannot clash with ours. */
#include "harness/worker/serve.h"

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc >= 2)
        return ac_worker_serve(
            ac_plugin_load, argv[1], argv + 2,
            &(ac_interpreted){.modules = "", .declarations = "", .inferred = "", .file = ""});
    fputs("attncheck-worker is started by attncheck\n", stderr);
    return 2;
}
