/* What the unary methods on variables have in common. */
#pragma once

#include "server/engine/sessions/access.h"
#include "server/frontend/unary/unary_call.h"

/* Begins an access to the variable. */
PsStatus request_open(PsUnary *unary, const char *name, PsAccess *access, PsPart **partp, PsError *error);
/* Of uint32_t: those that are named, or else all of this shard's. */
GArray *request_list_blocks(const PsPart *part, const uint32_t *named, size_t n_named);
PsStatus request_measure_blocks(const PsPart *part, const GArray *blocks, size_t *sizep, PsError *error);
/* Fails unless the variable is a table, and the ids belong on this shard. */
PsStatus request_check_rows(const PsPart *part, const int64_t *ids, size_t n_ids, PsError *error);
