/* An LD_PRELOAD library with which each pread() and pwrite() of a checkpoint first waits for a byte from the
 * FIFO $DISK_PIPE. With $DISK_PATH, that holds only for files whose path contains it. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static void await_turn(int fd)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, getenv("DISK_PATH") ?: ""))
        return;
    int pipe = open(getenv("DISK_PIPE") ?: "", O_RDONLY | O_CLOEXEC);
    if (read(pipe, &(char){0}, 1) < 0)
        abort();
    close(pipe);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)

ssize_t pread64(int fd, void *bytes, size_t size, off64_t offset)
{
    await_turn(fd);
    return REAL(pread64)(fd, bytes, size, offset);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
    await_turn(fd);
    return REAL(pwrite64)(fd, bytes, size, offset);
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
