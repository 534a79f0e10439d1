/* The process's pool of frame-sized buffers. Page faults on fresh memory cost as much as the network, so
 * buffers are reused, the most recently used first. Any thread may take a buffer and give it back. */
#pragma once

#include "common/base/base.h"

typedef uint8_t PsFrameBuffer;

/* FRAME_CAPACITY bytes, aligned to 64, and not cleared. */
PsFrameBuffer *frame_buffer_take(void);
void frame_buffer_give(void *buffer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsFrameBuffer, frame_buffer_give)
