/* The process's pool of frame-sized buffers. Page faults on fresh memory cost as much as the network, so
 * buffers are reused, the warmest first. Any thread may take and give. */
#pragma once

#include "common/base/base.h"

typedef uint8_t PsBuffer;

/* FRAME_CAPACITY bytes, aligned to 64, with whatever was in them. */
PsBuffer *buffer_take(void);
void buffer_give(void *buffer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsBuffer, buffer_give)
