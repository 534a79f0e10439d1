/* An LD_PRELOAD library that numbers, from 1, the operations that change something under $DISK_ROOT, and
 * appends a line for each to $DISK_TRACE. Operation number $DISK_FAULT does not happen: it fails with
 * $DISK_ERRNO, or without one the process is killed. A write gets half of its bytes out first. */
#undef _FILE_OFFSET_BITS /* each function is defined under both of its names */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static long setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static bool is_faulty(const char *operation, const char *path, const char *target)
{
    static atomic_long count;
    const char *root = getenv("DISK_ROOT"), *trace = getenv("DISK_TRACE");
    if (!root || strncmp(path, root, strlen(root)) != 0)
        return false;
    int fd = trace ? REAL(open64)(trace, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (fd >= 0) {
        dprintf(fd, "%s .%s%s%s\n", operation, path + strlen(root), target ? " ." : "",
                target ? target + strlen(root) : "");
        close(fd);
    }
    return ++count == setting("DISK_FAULT");
}

static bool is_faulty_on(const char *operation, int fd)
{
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && is_faulty(operation, path, NULL);
}

static int strike(void)
{
    if (!setting("DISK_ERRNO"))
        raise(SIGKILL);
    errno = (int)setting("DISK_ERRNO");
    return -1;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)

int open64(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    return writes && is_faulty("open", path, NULL) ? strike() : REAL(open64)(path, flags, mode);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
    bool faulty = is_faulty_on("write", fd);
    ssize_t n_written = REAL(pwrite64)(fd, bytes, faulty ? size / 2 : size, offset);
    return faulty ? strike() : n_written;
}

int open(const char *path, int flags, ...) __attribute__((alias("open64")));

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    return pwrite64(fd, bytes, size, offset);
}

int fsync(int fd)
{
    return is_faulty_on("fsync", fd) ? strike() : REAL(fsync)(fd);
}

int mkdir(const char *path, mode_t mode)
{
    return is_faulty("mkdir", path, NULL) ? strike() : REAL(mkdir)(path, mode);
}

int rename(const char *from, const char *to)
{
    return is_faulty("rename", from, to) ? strike() : REAL(rename)(from, to);
}

int unlink(const char *path)
{
    return is_faulty("unlink", path, NULL) ? strike() : REAL(unlink)(path);
}

int rmdir(const char *path)
{
    return is_faulty("rmdir", path, NULL) ? strike() : REAL(rmdir)(path);
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
