/* Writes manifest.json, with a line for each trainer and each variable, in constant memory. */
#pragma once

#include "server/base/budget.h"
#include "server/checkpoint/format/manifest.h"

/* Writes into the manifest's directory, and sets the manifest's checksum. The file is on the disk on return.
 */
PsStatus manifest_write(PsManifest *manifest, const PsSavedVariable *variables, size_t n_variables,
                        PsBudget *budget, PsError *error);
