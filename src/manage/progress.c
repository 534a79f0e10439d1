#include "manage/progress.h"

void (*progress_display)(PsProgressBar *bar, bool is_over);

void progress_add(PsProgressBar *bar, uint64_t bytes)
{
    bar->done += bytes;
    if (progress_display)
        progress_display(bar, false);
}

void progress_end(PsProgressBar *bar)
{
    if (progress_display)
        progress_display(bar, true);
}
