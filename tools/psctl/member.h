/* How psctl status and psctl top show a trainer. */
#pragma once

#include <json-glib/json-glib.h>

#include "common/wire/message.h"

/* An object with its rank, name, state and step. */
JsonObject *member_to_json(const Ps__V1__Member *member);

/* Appends the cells RANK, STATE and STEP, each with a tab after it. A name of its own follows the rank. */
void member_append_cells(GString *lines, const Ps__V1__Member *member);
