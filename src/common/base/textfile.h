/* Small files that people write: settings, tokens and certificates. */
#pragma once

#include "common/base/error.h"

/* The file's text, without a byte-order mark and with \n for each end of a line. Fails unless it is UTF-8. */
PsStatus textfile_read(const char *path, char **textp, PsError *error);
/* A token on each line. Blank lines, and those that begin with #, are passed over. */
PsStatus textfile_read_tokens(const char *path, char ***tokensp, PsError *error);
