#include "common/wire/mpi_module.h"

#include <dlfcn.h>

PsStatus mpi_module_load(const PsMpiModule **modulep, PsError *error)
{
    void *library = dlopen(MPI_MODULE_FILE, RTLD_NOW | RTLD_GLOBAL); /* MPI's own plugins need its symbols */
    *modulep = library ? dlsym(library, MPI_MODULE_SYMBOL) : NULL;
    if (!*modulep)
        return error_set(error, PS_INVALID, "the mpi transport does not load: %s", dlerror());
    return PS_OK;
}
