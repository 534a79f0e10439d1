/* Setting a job's variables from a model file. */
#pragma once

#include "manage/model_reader.h"

/* Opens the file, and adds the ties that the options name or that it notes. Clear the model also after a
 * failure. */
PsStatus import_open(PsModelReader *model, const char *path, const PsImportOptions *options, PsError *error);
/* Warns wherever the job ends up unlike the file. */
PsStatus import_run(PsClient *client, const PsModelReader *model, const PsImportOptions *options,
                    size_t *n_variablesp, PsError *error);
