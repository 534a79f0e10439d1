/* Changing a variable that exists. A new part takes over its values and its name on a background thread,
 * while no step is applied and no snapshot is taken. Sessions then follow from the old part to its successor.
 */
#pragma once

#include "server/engine/sessions/session.h"

/* Gives the variable the optimizer of `change`, with its reduction, scale and `on_arrival`. A `trial` changes
 * nothing, and fails if the alteration would. */
PsStatus session_alter(PsSession *session, uint32_t variable, int64_t step, const PsSpec *change, bool trial,
                       PsError *error);
