/* The HTTP server that Prometheus scrapes. It has one thread of its own, and its starter owns it. */
#pragma once

#include "server/frontend/service.h"

typedef struct PsMetrics PsMetrics;

/* `address` is HOST:PORT, [IPV6]:PORT or INTERFACE:PORT, and port 0 picks one. */
PsStatus metrics_start(PsService *service, const char *address, PsMetrics **metricsp, PsError *error);
/* With the port that was bound. */
const char *metrics_address(const PsMetrics *metrics);
/* Before the service is freed. */
void metrics_stop(PsMetrics *metrics);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsMetrics, metrics_stop)
