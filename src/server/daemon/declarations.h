/* The jobs and variables that the config file declares. */
#pragma once

#include "server/engine/jobs/engine.h"

typedef struct {
    char job[MAX_NAME + 1];
    PsDefinition definition; /* without a name for the job alone */
} PsDeclaration;

/* Reads a group [job NAME] or [variable NAME]. */
PsStatus declaration_read(PsDeclaration *declaration, GKeyFile *file, const char *group, PsError *error);

/* Creates what is not there yet, as an observer would on this shard alone. */
PsStatus declaration_apply(const PsDeclaration *declaration, PsEngine *engine, PsError *error);
