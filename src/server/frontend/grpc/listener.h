/* The address that psd listens on. gRPC would share a port or take a live socket's path without a word, and
 * gives no reason when it cannot bind, so the address is claimed here first. */
#pragma once

#include "common/error.h"

typedef struct {
    char *address;   /* for gRPC */
    char *host;      /* NULL for a Unix socket */
    char *lock_path; /* held for a Unix socket */
    int lock;
} PsListener;

/* `address` is HOST:PORT, [IPV6]:PORT or unix:PATH. Clear the listener also after a failure. */
PsStatus listener_claim(PsListener *listener, const char *address, PsError *error);
void listener_clear(PsListener *listener);

/* The address as a client would write it, given the port that was bound. */
char *listener_describe(const PsListener *listener, int port);
