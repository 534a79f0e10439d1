/* How far a long task has come. The library shows nothing, and psctl draws a bar. */
#pragma once

#include "common/base/base.h"

typedef struct {
    const char *what;
    uint64_t total, done; /* bytes */
    PsTime shown_at;      /* for the display */
} PsProgressBar;

/* NULL, unless the program sets it before its first task. */
extern void (*progress_display)(PsProgressBar *bar, bool is_over);

void progress_add(PsProgressBar *bar, uint64_t bytes);
void progress_end(PsProgressBar *bar);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsProgressBar, progress_end)
