/* The memory of ps_buffer_new(), for the whole process. Any thread may call these functions, with or without
 * a client's lock. */
#pragma once

#include "client/core/regions.h"

/* Zeroed, and aligned to a page. */
PsStatus buffers_new(size_t size, void **bufferp, PsError *error);
PsStatus buffers_free(void *buffer, PsError *error);

/* Whether there is any buffer. It takes no lock. */
bool buffers_exist(void);
/* For a call that begins. If its values lie in a buffer, the result names that. If a region is wanted, their
 * whole pages are put into one, unless another call has some of them or the system refuses. */
PsSharing buffers_share(void *values, size_t size, bool wants_region);
/* Before a call that has a buffer completes. If it is exposed, its pages are taken out of the shards' reach.
 */
void buffers_unshare(const PsSharing *sharing);
