/* The address that psd listens on. gRPC would share a port or take a live socket's path without a word, and
 * gives no reason when it cannot bind, so the address is claimed here first. */
#pragma once

#include "common/base/error.h"

typedef struct {
    GPtrArray *hosts; /* to bind on one port, of which clients are told the first; or one unix:PATH */
    bool is_unix;
    int port;        /* as it was asked for; for an interface and for 0.0.0.0, 0 is replaced by a free one */
    char *lock_path; /* of the file that is locked while psd has a Unix socket's path */
    int lock;
    int ipv6_decoy; /* a socket that keeps gRPC from listening on IPv6 too; or -1 */
} PsListener;

/* Whether the address has one of the forms that listener_claim() takes. */
bool listener_is_address(const char *address);
/* Whether only this host can reach the address. */
PsStatus listener_is_local(const char *address, bool *localp, PsError *error);

/* `address` is HOST:PORT, [IPV6]:PORT, INTERFACE:PORT or unix:PATH. An interface stands for all the
 * addresses that it has now, and goes before a host of the same name. Clear the listener also after a
 * failure. */
PsStatus listener_claim(PsListener *listener, const char *address, PsError *error);
/* Call it once gRPC has bound all the hosts. */
void listener_bound(PsListener *listener);
void listener_clear(PsListener *listener);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsListener, listener_clear)

/* Listens on another port of all the listener's IP addresses, and adds the sockets to the array of int. A
 * port of 0 is replaced by a free one. */
PsStatus listener_open_beside(const PsListener *listener, int *portp, GArray *sockets, PsError *error);

/* The address of one of the hosts as gRPC wants it. */
char *listener_target(const PsListener *listener, size_t index);
/* For another host. A psd that listens on all addresses is reached by its host's name. */
char *listener_public_address(const char *address);
/* The address as a client would write it, given the port that was bound. */
char *listener_describe(const PsListener *listener, int port);
