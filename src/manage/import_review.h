/* Compares an import with what its user is likely to mean: that the job's model becomes the file's. */
#pragma once

#include "manage/import_plan.h"

/* Before the import. Fails if the file seems to have values for a variable of the job, but under another
 * name, so that the variable would keep its old ones. */
PsStatus import_review_names(const PsImportPlan *plan, PsError *error);

/* After the import. Warns of what was assumed, and of how the job differs from the file. */
PsStatus import_review_outcome(const PsImportPlan *plan, PsError *error);
