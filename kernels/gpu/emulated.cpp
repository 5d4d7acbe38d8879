/* The device source, under a name that the build takes for C++. */
#include "attention.cu"
