/* Where GLib's log goes in psd: to the journal if standard error is that, and else there as text or JSON. An
 * entry is always one line, whatever a client put into it, and each place in the code may write only so many
 * in a while. Any thread. */
#pragma once

#include "common/base/base.h"

typedef enum {
    LOG_TEXT,
    LOG_JSON,
} PsLogFormat;

void log_start(GLogLevelFlags level, PsLogFormat format);
void log_set_level(GLogLevelFlags level);
