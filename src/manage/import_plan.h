/* Which variable each tensor of a model file sets, and how the missing variables are to be declared. Making a
 * plan changes nothing in the job. One thread. */
#pragma once

#include "client/api/control.h"
#include "manage/model_reader.h"

/* One variable that the file sets. */
typedef struct {
    PsDefinition definition;
    const PsModelTensor *values;
    const PsModelTensor *ids; /* without them, a table's rows are numbered from 0 */
    bool is_new;
    PsVariable *variable; /* NULL until a new one is declared */
} PsImportItem;

typedef struct {
    PsClient *client;
    const PsModelReader *model;
    const char *optimizer; /* for new floats; may be NULL */

    PsInfo **listing;     /* the job's variables before the import; NULL if there was no job */
    GHashTable *existing; /* the same, by name */
    GPtrArray *items;     /* of PsImportItem */
    GHashTable *by_name;  /* the items, by their variables' names */
} PsImportPlan;

/* The caller has set the first three fields. Fails if a tensor does not fit its variable. Clear the plan also
 * after a failure. */
PsStatus import_plan_make(PsImportPlan *plan, PsError *error);
void import_plan_clear(PsImportPlan *plan);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsImportPlan, import_plan_clear)

/* Whether the file has NAME.ids and NAME.values with the dtypes and shapes of a table. */
bool import_plan_has_rows(const PsImportPlan *plan, const char *name);
