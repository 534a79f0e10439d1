/* No machine fails in a simulation, only its process, so nothing needs to reach the disk. */
#include <sys/types.h>

int __wrap_fsync(int fd);                                                     // NOLINT
int __wrap_sync_file_range(int fd, off_t offset, off_t size, unsigned flags); // NOLINT

int __wrap_fsync(int fd) // NOLINT
{
    return 0;
}

int __wrap_sync_file_range(int fd, off_t offset, off_t size, unsigned flags) // NOLINT
{
    return 0;
}
