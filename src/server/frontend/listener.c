#include "server/frontend/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_PORT_TRIES 16

static PsStatus error_from_errno(int code, PsError *error)
{
    return error_set(error, PS_IO, "%s", code == EADDRINUSE ? "address in use" : g_strerror(code));
}

/* Returns EADDRINUSE if some other program answers there, 0 if none does, or else the errno of the probe. */
static int probe_path(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    int code = connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 ? 0 : errno;
    close(probe);
    if (code == ENOENT || code == ECONNREFUSED)
        return 0;
    return !code || code == EAGAIN || code == EPROTOTYPE ? EADDRINUSE : code;
}

static PsStatus claim_path(PsListener *listener, const char *path, PsError *error)
{
    struct sockaddr_un address = {AF_UNIX};
    if (!*path || g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path)
        return error_set(error, PS_INVALID, "a socket's path has 1 to %zu bytes",
                         sizeof address.sun_path - 1);
    struct stat found;
    if (stat(path, &found) == 0 && !S_ISSOCK(found.st_mode))
        return error_set(error, PS_IO, "a file that is no socket is in the way");

    g_autofree char *lock_path = g_strconcat(path, ".lock", NULL);
    listener->lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (listener->lock < 0)
        return error_from_errno(errno, error);
    if (flock(listener->lock, LOCK_EX | LOCK_NB) != 0)
        return error_from_errno(errno == EWOULDBLOCK ? EADDRINUSE : errno, error);
    listener->lock_path = g_steal_pointer(&lock_path);
    int code = probe_path(&address);
    return code ? error_from_errno(code, error) : PS_OK;
}

/* Returns errno, or 0 and the socket. A port of 0 is replaced by the one that was picked. */
static int bind_socket(const struct sockaddr *address, int *portp, int *socketp)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } copy;
    bool is_v6 = address->sa_family == AF_INET6;
    socklen_t size = is_v6 ? sizeof copy.v6 : sizeof copy.v4;
    memcpy(&copy, address, size);
    in_port_t *port = is_v6 ? &copy.v6.sin6_port : &copy.v4.sin_port;
    *port = htons((uint16_t)*portp);

    int bound = *socketp = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bound < 0)
        return errno;
    setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (is_v6) /* as gRPC does, so that [::] takes IPv4 too */
        setsockopt(bound, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    int code = bind(bound, &copy.any, size) == 0 && getsockname(bound, &copy.any, &size) == 0 ? 0 : errno;
    if (code)
        close(bound);
    *portp = ntohs(*port);
    return code;
}

static int try_bind(const struct sockaddr *address, int *portp)
{
    int probe = -1, code = bind_socket(address, portp, &probe);
    if (!code)
        close(probe);
    return code;
}

static PsStatus resolve(const char *host, struct addrinfo **foundp, PsError *error)
{
    size_t length = strlen(host);
    bool bracketed = *host == '[' && host[length - 1] == ']';
    g_autofree char *name = g_strndup(host + bracketed, length - 2 * (size_t)bracketed);

    int failure = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, foundp);
    if (failure)
        return error_set(error, PS_INVALID, "%s is no interface, and as a host: %s", name,
                         gai_strerror(failure));
    return PS_OK;
}

static bool is_any_ipv4(const struct sockaddr *address)
{
    const struct sockaddr_in *v4 = (const void *)address;
    return address->sa_family == AF_INET && v4->sin_addr.s_addr == htonl(INADDR_ANY);
}

/* For 0.0.0.0 gRPC binds [::] with both families, and takes IPv4 alone only if that fails. So the port is
 * occupied on IPv6 until listener_bound(). If the decoy cannot bind the port, gRPC cannot either. */
static void occupy_ipv6(PsListener *listener)
{
    struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)listener->port)};
    int decoy = listener->ipv6_decoy = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(decoy, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int));
    setsockopt(decoy, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(decoy, (const struct sockaddr *)&any, sizeof any) == 0)
        listen(decoy, 0);
}

static PsStatus claim_host(PsListener *listener, const char *host, PsError *error)
{
    g_ptr_array_add(listener->hosts, g_strdup(host));
    struct addrinfo *found = NULL;
    TRY(resolve(host, &found, error));
    /* One address of the name must be free, and none may be in use. */
    int port = listener->port, code = try_bind(found->ai_addr, &port);
    if (!code && is_any_ipv4(found->ai_addr)) {
        listener->port = port;
        occupy_ipv6(listener);
    }
    for (const struct addrinfo *other = found->ai_next; other && code != EADDRINUSE; other = other->ai_next) {
        int other_code = try_bind(other->ai_addr, &(int){listener->port});
        code = code || other_code == EADDRINUSE ? other_code : 0;
    }
    freeaddrinfo(found);
    return code ? error_from_errno(code, error) : PS_OK;
}

/* The kinds of address, the most useful to a client first. A link-local address is of use only with the
 * client's own name for the link. */
typedef enum {
    KIND_V4,
    KIND_V6,
    KIND_LINK_LOCAL,
    N_KINDS,
} PsAddressKind;

/* N_KINDS if the entry is no IP address of that interface. An IPv4 address may have a label, such as eth0:1.
 */
static PsAddressKind kind_of(const struct ifaddrs *entry, const char *interface)
{
    size_t length = strlen(interface);
    if (!entry->ifa_addr || strncmp(entry->ifa_name, interface, length) != 0 ||
        (entry->ifa_name[length] && entry->ifa_name[length] != ':'))
        return N_KINDS;
    if (entry->ifa_addr->sa_family != AF_INET6)
        return entry->ifa_addr->sa_family == AF_INET ? KIND_V4 : N_KINDS;
    const struct sockaddr_in6 *address = (const void *)entry->ifa_addr;
    return IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr) ? KIND_LINK_LOCAL : KIND_V6;
}

static char *host_of(const struct sockaddr *address)
{
    bool is_v6 = address->sa_family == AF_INET6;
    char host[NI_MAXHOST] = "";
    getnameinfo(address, is_v6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in), host, sizeof host,
                NULL, 0, NI_NUMERICHOST);
    return g_strdup_printf(is_v6 ? "[%s]" : "%s", host);
}

/* Returns errno, or 0. An IPv6 address that is tentative, or a duplicate, cannot be bound and is left out. */
static int try_interface(PsListener *listener, const struct ifaddrs *entries, const char *interface, int port)
{
    g_ptr_array_set_size(listener->hosts, 0);
    for (PsAddressKind kind = 0; kind < N_KINDS; kind++) {
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
            int code = kind_of(entry, interface) == kind ? try_bind(entry->ifa_addr, &port) : EADDRNOTAVAIL;
            if (code == EADDRNOTAVAIL)
                continue;
            if (code)
                return code;
            char *host = host_of(entry->ifa_addr);
            if (g_ptr_array_find_with_equal_func(listener->hosts, host, g_str_equal, NULL))
                g_free(host); /* the interface has this address with two prefixes */
            else
                g_ptr_array_add(listener->hosts, host);
        }
    }
    listener->port = port;
    return 0;
}

static PsStatus claim_interface(PsListener *listener, const char *interface, PsError *error)
{
    struct ifaddrs *entries = NULL;
    if (getifaddrs(&entries) != 0)
        return error_from_errno(errno, error);
    /* The port that is picked for the first address may be taken on another. */
    int code = EADDRINUSE;
    for (int n_tries = listener->port ? 1 : MAX_PORT_TRIES; n_tries && code == EADDRINUSE; n_tries--)
        code = try_interface(listener, entries, interface, listener->port);
    freeifaddrs(entries);
    if (!code && !listener->hosts->len)
        return error_set(error, PS_IO, "the interface %s has no address", interface);
    return code ? error_from_errno(code, error) : PS_OK;
}

/* The host, or NULL if there is no host and port. */
static char *split_host_and_port(const char *address, int *portp)
{
    const char *colon = strrchr(address, ':');
    guint64 port = 0;
    if (!colon || colon == address || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, &port, NULL))
        return NULL;
    *portp = (int)port;
    return g_strndup(address, (size_t)(colon - address));
}

bool listener_is_address(const char *address)
{
    g_autofree char *host = split_host_and_port(address, &(int){0});
    return host || g_str_has_prefix(address, "unix:");
}

static bool is_loopback(const struct sockaddr *address)
{
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    return address->sa_family == AF_INET ? ntohl(v4->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                                         : IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
}

PsStatus listener_is_local(const char *address, bool *localp, PsError *error)
{
    *localp = true;
    if (g_str_has_prefix(address, "unix:"))
        return PS_OK;
    g_autofree char *host = split_host_and_port(address, &(int){0});
    if (if_nametoindex(host)) {
        struct ifaddrs *entries = NULL;
        if (getifaddrs(&entries) != 0)
            return error_from_errno(errno, error);
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
            *localp &= kind_of(entry, host) == N_KINDS || is_loopback(entry->ifa_addr);
        freeifaddrs(entries);
        return PS_OK;
    }
    struct addrinfo *found = NULL;
    TRY(resolve(host, &found, error));
    for (const struct addrinfo *other = found; other; other = other->ai_next)
        *localp &= is_loopback(other->ai_addr);
    freeaddrinfo(found);
    return PS_OK;
}

PsStatus listener_claim(PsListener *listener, const char *address, PsError *error)
{
    *listener = (PsListener){
        .hosts = g_ptr_array_new_with_free_func(g_free),
        .is_unix = g_str_has_prefix(address, "unix:"),
        .lock = -1,
        .ipv6_decoy = -1,
    };
    if (listener->is_unix) {
        g_ptr_array_add(listener->hosts, g_strdup(address));
        return claim_path(listener, address + strlen("unix:"), error);
    }
    g_autofree char *host = split_host_and_port(address, &listener->port);
    return (if_nametoindex(host) ? claim_interface : claim_host)(listener, host, error);
}

void listener_bound(PsListener *listener)
{
    if (listener->ipv6_decoy >= 0)
        close(listener->ipv6_decoy);
    listener->ipv6_decoy = -1;
}

void listener_clear(PsListener *listener)
{
    if (!listener->hosts)
        return;
    listener_bound(listener);
    if (listener->lock_path)
        unlink(listener->lock_path);
    if (listener->lock >= 0)
        close(listener->lock);
    g_free(listener->lock_path);
    g_clear_pointer(&listener->hosts, g_ptr_array_unref);
}

/* Whether the same address stands earlier in the list, as it may in a file of hosts. */
static bool is_repeated(const struct addrinfo *first, const struct addrinfo *entry)
{
    while (first->ai_addrlen != entry->ai_addrlen ||
           memcmp(first->ai_addr, entry->ai_addr, entry->ai_addrlen) != 0)
        first = first->ai_next;
    return first != entry;
}

/* An address of the host that this machine does not have is left out, as gRPC leaves it out. */
static PsStatus open_on_host(const char *host, int *portp, GArray *sockets, PsError *error)
{
    struct addrinfo *found = NULL;
    TRY(resolve(host, &found, error));
    int code = 0;
    for (const struct addrinfo *entry = found; entry && !code; entry = entry->ai_next) {
        int bound = -1;
        code = is_repeated(found, entry) ? EADDRNOTAVAIL : bind_socket(entry->ai_addr, portp, &bound);
        if (!code) {
            g_array_append_val(sockets, bound);
            code = listen(bound, SOMAXCONN) == 0 ? 0 : errno;
        }
        code = code == EADDRNOTAVAIL || code == EAFNOSUPPORT ? 0 : code;
    }
    freeaddrinfo(found);
    return code ? error_from_errno(code, error) : PS_OK;
}

static PsStatus open_on_all(const PsListener *listener, int *portp, GArray *sockets, PsError *error)
{
    for (size_t i = 0; i < listener->hosts->len; i++)
        TRY(open_on_host(listener->hosts->pdata[i], portp, sockets, error));
    if (!sockets->len)
        return error_from_errno(EADDRNOTAVAIL, error);
    return *portp == listener->port ? error_set(error, PS_IO, "it is the port of --listen") : PS_OK;
}

PsStatus listener_open_beside(const PsListener *listener, int *portp, GArray *sockets, PsError *error)
{
    /* The port that is picked for the first address may be taken on another. */
    for (int wanted = *portp, n_tries = wanted ? 1 : MAX_PORT_TRIES; n_tries; n_tries--) {
        if (open_on_all(listener, portp, sockets, error) == PS_OK)
            return PS_OK;
        for (; sockets->len; g_array_remove_index_fast(sockets, 0))
            close(g_array_index(sockets, int, 0));
        *portp = wanted;
    }
    return error->status;
}

char *listener_target(const PsListener *listener, size_t index)
{
    const char *host = listener->hosts->pdata[index];
    g_autofree char *address =
        listener->is_unix ? g_strdup(host) : g_strdup_printf("%s:%d", host, listener->port);
    /* gRPC decodes a %, be it in a path or before a scope. */
    return g_uri_escape_string(address, ":/[]", false);
}

char *listener_public_address(const char *address)
{
    if (g_str_has_prefix(address, "0.0.0.0:") || g_str_has_prefix(address, "[::]:"))
        return g_strconcat(g_get_host_name(), strrchr(address, ':'), NULL);
    return g_strdup(address);
}

char *listener_describe(const PsListener *listener, int port)
{
    const char *host = listener->hosts->pdata[0];
    return listener->is_unix ? g_strdup(host) : g_strdup_printf("%s:%d", host, port);
}
