/* psd's own accept4(), which takes the place of the C library's for every listener in the process: gRPC's,
 * the rings' and that of the metrics.
 *
 * gRPC 1.51 abandons its listener after one failure such as EMFILE, and a loop of our own could hand it no
 * connection with TLS. So no passing failure gets through to a caller. And connections never get the last
 * descriptors below RLIMIT_NOFILE, which stay free for checkpoints and for the messages to the watchdog. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/base.h"

#define MIN_RESERVED 16
#define MAX_RESERVED 256
#define PAUSE (10 * MILLISECOND) /* a listener that is still readable would otherwise be polled in a loop */

static __typeof__(accept4) *system_accept4;

static void find_system_accept4(void)
{
    system_accept4 = dlsym(RTLD_NEXT, "accept4");
}

/* The system hands out the lowest free descriptor, so a high one means that all below it are in use. */
static bool turn_away_if_full(int connection)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 ||
        (rlim_t)connection + CLAMP(files.rlim_cur / 16, MIN_RESERVED, MAX_RESERVED) < files.rlim_cur)
        return false;
    close(connection);
    g_warning("a connection is turned away, since psd is near its limit of %ju open files; raise ulimit -n",
              (uintmax_t)files.rlim_cur);
    return true;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int accept4(int listener, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_system_accept4);
    for (socklen_t room = length ? *length : 0;;) {
        if (length)
            *length = room;
        int connection = system_accept4(listener, address, length, flags);
        if (connection >= 0 && !turn_away_if_full(connection))
            return connection;
        if (connection >= 0 || errno == EINTR || errno == ECONNABORTED)
            continue;
        if (errno == EAGAIN || errno == EINVAL ||
            errno == EBADF) /* no connection waits, or the listener has been closed */
            return -1;
        g_warning("cannot accept a connection now: %s", g_strerror(errno));
        g_usleep(PAUSE);
        errno = EAGAIN;
        return -1;
    }
}
