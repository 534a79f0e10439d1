/* The jobs and variables that the config file declares. */
#pragma once

#include "server/engine/jobs/engine.h"

typedef struct {
    char job[MAX_NAME + 1];
    PsDefinition definition; /* without a name for the job alone */
} PsConfigDeclaration;

/* Reads a group [job NAME] or [variable NAME]. */
PsStatus declaration_read(PsConfigDeclaration *declaration, GKeyFile *file, const char *group,
                          PsError *error);

/* Creates what is not there yet, as an observer would on this shard alone. */
PsStatus declaration_apply(const PsConfigDeclaration *declaration, PsEngine *engine, PsError *error);
