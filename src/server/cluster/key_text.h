/* The value of a pair's key, which is JSON so that an operator can read it (docs/standbys.md). It has no
 * revision. */
#pragma once

#include "server/cluster/pair.h"

char *key_text_write(const PsPairKey *key);
PsStatus key_text_read(const char *text, size_t size, PsPairKey *key, PsError *error);
