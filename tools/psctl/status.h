/* What psctl status shares with psctl top. */
#pragma once

#include "common/message.h"

const char *status_state_name(const Ps__V1__Member *member);
