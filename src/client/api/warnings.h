/* What a public function has to say though it succeeds. Each thread has a short queue of its own, which
 * ps_take_warning() reads. */
#pragma once

#include "common/base/base.h"

void api_warn(const char *format, ...) G_GNUC_PRINTF(1, 2);
