#include "server/frontend/grpc/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static PsStatus refusal(int code, PsError *error)
{
    return error_set(error, PS_IO, "%s", code == EADDRINUSE ? "address in use" : g_strerror(code));
}

/* Whether some other program answers there. */
static bool socket_is_live(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool live = connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN;
    close(probe);
    return live;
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
        return refusal(errno, error);
    if (flock(listener->lock, LOCK_EX | LOCK_NB) != 0)
        return refusal(errno == EWOULDBLOCK ? EADDRINUSE : errno, error);
    listener->lock_path = g_steal_pointer(&lock_path);
    return socket_is_live(&address) ? refusal(EADDRINUSE, error) : PS_OK;
}

/* Returns errno, or 0. */
static int try_bind(const struct addrinfo *address)
{
    int probe = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int code = bind(probe, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    close(probe);
    return code;
}

static PsStatus claim_port(PsListener *listener, const char *address, PsError *error)
{
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, NULL, NULL))
        return error_set(error, PS_INVALID, "write HOST:PORT, [IPV6]:PORT or unix:PATH");
    listener->host = g_strndup(address, (size_t)(colon - address));
    bool bracketed = *address == '[' && colon[-1] == ']';
    g_autofree char *host = g_strndup(address + bracketed, (size_t)(colon - address) - 2 * (size_t)bracketed);

    struct addrinfo *found = NULL;
    int failure = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return error_set(error, PS_INVALID, "%s", gai_strerror(failure));
    /* One address of the name must be free, and none may be in use. */
    int code = try_bind(found);
    for (const struct addrinfo *other = found->ai_next; other && code != EADDRINUSE; other = other->ai_next) {
        int other_code = try_bind(other);
        code = code || other_code == EADDRINUSE ? other_code : 0;
    }
    freeaddrinfo(found);
    return code ? refusal(code, error) : PS_OK;
}

PsStatus listener_claim(PsListener *listener, const char *address, PsError *error)
{
    /* gRPC would decode a % in the path, and bind another than the one that is claimed. */
    *listener = (PsListener){.address = g_uri_escape_string(address, ":/[]", false), .lock = -1};
    if (g_str_has_prefix(address, "unix:"))
        return claim_path(listener, address + strlen("unix:"), error);
    return claim_port(listener, address, error);
}

void listener_clear(PsListener *listener)
{
    if (listener->lock_path)
        unlink(listener->lock_path);
    if (listener->lock >= 0)
        close(listener->lock);
    g_free(listener->lock_path);
    g_free(listener->host);
    g_free(listener->address);
}

char *listener_describe(const PsListener *listener, int port)
{
    return listener->host ? g_strdup_printf("%s:%d", listener->host, port)
                          : g_uri_unescape_string(listener->address, NULL);
}
