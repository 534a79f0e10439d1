/* A progress bar on standard error, if that is a terminal. */
#pragma once

#include "common/base/base.h"

typedef struct {
    const char *what;
    uint64_t total, done; /* bytes */
    PsTime shown_at;
} PsProgressBar;

void progress_add(PsProgressBar *bar, uint64_t bytes);
/* Ends its line. */
void progress_end(PsProgressBar *bar);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsProgressBar, progress_end)
