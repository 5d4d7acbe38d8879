#include "harness/worker/world.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Each ABI's MPI_COMM_WORLD is a constant, except Open MPI's, which is the address of a symbol. */
enum { SYMBOL = 0, MPICH_WORLD = 0x44000000, STANDARD_WORLD = 0x101 };

/* The size of MPI_COMM_WORLD, or 0 if this process has not started MPI from that library. */
static int world_size(const char *name, uintptr_t world) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return 0;
    int (*initialized)(int *) = NULL, (*finalized)(int *) = NULL;
    int (*comm_size)(uintptr_t, int *) = NULL;
    *(void **)&initialized = dlsym(library, "MPI_Initialized");
    *(void **)&finalized = dlsym(library, "MPI_Finalized");
    *(void **)&comm_size = dlsym(library, "MPI_Comm_size");
    world = world == SYMBOL ? (uintptr_t)dlsym(library, "ompi_mpi_comm_world") : world;
    int started = 0, ended = 0, size = 0;
    if (initialized && finalized && comm_size && world && !initialized(&started) && started &&
        !finalized(&ended) && !ended)
        comm_size(world, &size);
    dlclose(library);
    return size;
}

bool ac_world_is_whole(char *message, size_t size) {
    static const struct {
        const char *library;
        uintptr_t world;
    } abis[] = {{"libmpi.so.40", SYMBOL},
                {"libmpi.so.12", MPICH_WORLD},
                {"libmpich.so.12", MPICH_WORLD},
                {"libmpi_abi.so.1", STANDARD_WORLD}};
    const char *count = getenv("ATTNCHECK_RANKS");
    for (size_t i = 0; count && i < sizeof abis / sizeof *abis; i++) {
        const int seen = world_size(abis[i].library, abis[i].world);
        if (!seen || seen == strtol(count, NULL, 10))
            continue;
        snprintf(message, size,
                 "the launcher started %s ranks, but MPI sees %d. Give --launcher the mpirun that "
                 "belongs to %s, or srun with the --mpi that it needs",
                 count, seen, abis[i].library);
        return false;
    }
    return true;
}
