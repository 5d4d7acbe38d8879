/* Finds the program that starts ranks. A machine can have several MPIs, and the ranks of one do not
 * find each other under the launcher of another. */
#pragma once

/* The path of the mpirun that was installed with the MPI library that a plugin is linked to; or
 * NULL if there is no such library or no such program. */
char *ac_launcher_of_plugin(const char *plugin);

/* The path of a program in an environment that has not been activated, and so is not on the PATH:
 * that of the interpreter, which may be NULL, or else the one that holds attncheck. Or NULL. */
char *ac_launcher_in_environment(const char *name, const char *interpreter);
