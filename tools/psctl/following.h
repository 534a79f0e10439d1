/* How followers and subscribers are shown, by psctl status, top, hold and resume. */
#pragma once

#include <json-glib/json-glib.h>

#include "common/wire/message.h"

/* NULL for NULL. */
JsonObject *following_to_json(const Ps__V1__Following *following);
/* Such as "step 12, 0.4 s old; HELD". */
char *following_describe(const Ps__V1__Following *following);

/* `job` may be NULL. */
JsonArray *subscribers_to_json(const Ps__V1__Job *job);
