/* Small files that people write: settings, tokens and certificates. */
#pragma once

#include "common/error.h"

/* The file's text, without a byte-order mark. Fails unless it is UTF-8. */
PsStatus textfile_read(const char *path, char **textp, PsError *error);
/* At least one token, each on a line of its own. Blank lines, and those that begin with #, are passed over.
 */
PsStatus textfile_read_tokens(const char *path, char ***tokensp, PsError *error);
