#include "psctl/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "common/base/text.h"

static void show(const PsProgressBar *bar)
{
    static const char full[] = "##############################";
    int width = (int)strlen(full),
        percent = bar->done >= bar->total ? 100 : (int)(100.0 * (double)bar->done / (double)bar->total);
    fprintf(stderr, "\r%s [%-*.*s] %3d%% of %s", bar->what, width, width * percent / 100, full, percent,
            text_of_size(bar->total).text);
}

void progress_add(PsProgressBar *bar, uint64_t bytes)
{
    bar->done += bytes;
    PsTime now = g_get_monotonic_time();
    if (now - bar->shown_at < 100 * MILLISECOND || !isatty(STDERR_FILENO))
        return;
    bar->shown_at = now;
    show(bar);
}

void progress_end(PsProgressBar *bar)
{
    if (!bar->shown_at)
        return;
    show(bar);
    fputc('\n', stderr);
    bar->shown_at = 0;
}
