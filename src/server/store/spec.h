/* The one spelling of optimizers and initializers: name(key=value, ...). */
#pragma once

#include <float.h>

#include "common/wire/definition.h"

#define MAX_SETTINGS 8

/* Ends a message about a definition that is not the one that was asked for. */
#define TO_ALTER "to change it and keep its values, use psctl alter, ps_alter() or alter() in Python"

typedef enum {
    RANGE_ANY,
    RANGE_NOT_NEGATIVE,
    RANGE_POSITIVE,
    RANGE_BELOW_ONE, /* from 0 up to, not including, 1 */
    RANGE_FLAG,
} PsRange;

typedef struct {
    const char *key;
    double fallback;
    PsRange range;
} PsSetting;

/* The first member of each kind of optimizer and initializer. */
typedef struct {
    const char *name;
    PsSetting settings[MAX_SETTINGS + 1]; /* ended by one without a key */
} PsForm;

/* Finds the form that `text` names among `forms`, which end with NULL, and reads its settings. */
PsStatus spec_parse(const char *what, const PsForm *const *forms, const char *text, const PsForm **formp,
                    double *values, PsError *error);

/* Overwrites the values that "key=value, ..." or "name(key=value, ...)" names, and sets a bit for each. */
PsStatus spec_amend(const PsForm *form, const char *text, double *values, unsigned *namedp, PsError *error);

/* Spells out every setting, so that the text reads back to the same values. */
void spec_format(const PsForm *form, const double *values, char text[MAX_SPEC + 1]);
