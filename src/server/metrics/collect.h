/* Reads the server into a page. Any thread may; it holds no lock for longer than it takes to copy a little.
 */
#pragma once

#include "server/frontend/service.h"
#include "server/metrics/page.h"

/* Of all jobs together. Beyond them, the largest variables and the first trainers have series. */
#define MAX_SHOWN_VARIABLES 500
#define MAX_SHOWN_TRAINERS MAX_TRAINERS

void collect_process(PsPage *page);
void collect_service(PsPage *page, PsService *service);
void collect_jobs(PsPage *page, PsService *service);
