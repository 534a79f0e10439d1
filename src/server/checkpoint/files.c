#include "server/checkpoint/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Files pass through the page cache a stretch at a time and leave it again. Its pages are then used over and
 * over, where fresh ones would cost more than the disk does, and would take memory that the model needs. */
#define STRETCH (4 * MIB)
#define MAX_UNWRITTEN (8 * STRETCH) /* behind each place that is being written */

/* Where the last stretch that these bytes complete begins; negative if they complete none. */
static off_t completed_stretch(uint64_t offset, size_t size)
{
    uint64_t end = (offset + size) / STRETCH * STRETCH;
    return end > offset ? (off_t)(end - STRETCH) : -1;
}

static _Atomic uint64_t n_moved;

uint64_t files_bytes_moved(void)
{
    return n_moved;
}

static PsStatus failure(const char *action, const char *path, PsError *error)
{
    return error_set(error, PS_IO, "cannot %s %s: %s", action, path, g_strerror(errno));
}

PsStatus file_open(PsFile *file, const char *path, PsError *error)
{
    *file = (PsFile){.path = g_strdup(path)};
    file->fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat found;
    if (file->fd < 0 || fstat(file->fd, &found) != 0)
        return failure("open", path, error);
    file->size = (uint64_t)found.st_size;
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return PS_OK;
}

PsStatus file_create(PsFile *file, const char *path, PsError *error)
{
    *file = (PsFile){.path = g_strdup(path)};
    file->fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return file->fd < 0 ? failure("create", path, error) : PS_OK;
}

void file_close(PsFile *file)
{
    if (file->fd >= 0)
        close(file->fd);
    g_free(file->path);
    *file = FILE_CLOSED;
}

PsStatus file_read(const PsFile *file, uint64_t offset, void *bytes, size_t size, PsError *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t n_read = pread(file->fd, (uint8_t *)bytes + done, size - done, (off_t)(offset + done));
        if (n_read < 0)
            return failure("read", file->path, error);
        if (n_read == 0)
            return error_set(error, PS_CORRUPT, "%s is cut short", file->path);
        done += (size_t)n_read;
    }
    n_moved += size;
    off_t stretch = completed_stretch(offset, size);
    if (stretch >= 0)
        posix_fadvise(file->fd, stretch, STRETCH, POSIX_FADV_DONTNEED);
    return PS_OK;
}

PsStatus file_write(const PsFile *file, uint64_t offset, const void *bytes, size_t size, PsError *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t n_written =
            pwrite(file->fd, (const uint8_t *)bytes + done, size - done, (off_t)(offset + done));
        if (n_written < 0)
            return failure("write", file->path, error);
        done += (size_t)n_written;
    }
    n_moved += size;
    off_t stretch = completed_stretch(offset, size), old = stretch - (off_t)MAX_UNWRITTEN;
    if (stretch >= 0)
        sync_file_range(file->fd, stretch, STRETCH, SYNC_FILE_RANGE_WRITE);
    if (old < 0)
        return PS_OK;
    /* An error that this wait reports is not reported again by fsync(). */
    if (sync_file_range(file->fd, old, STRETCH, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0)
        return failure("write", file->path, error);
    posix_fadvise(file->fd, old, STRETCH, POSIX_FADV_DONTNEED);
    return PS_OK;
}

PsStatus file_sync(const PsFile *file, PsError *error)
{
    return fsync(file->fd) == 0 ? PS_OK : failure("fsync", file->path, error);
}

static PsStatus sync_parent(const char *path, PsError *error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_auto(PsFile) directory = FILE_CLOSED;
    TRY(file_open(&directory, parent, error));
    return file_sync(&directory, error);
}

PsStatus files_put(const char *path, const void *bytes, size_t size, PsError *error)
{
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(file_create(&file, path, error));
    TRY(file_write(&file, 0, bytes, size, error));
    TRY(file_sync(&file, error));
    return sync_parent(path, error);
}

PsStatus files_make_directory(const char *path, PsError *error) // NOLINT(misc-no-recursion)
{
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        return PS_OK;
    g_autofree char *parent = g_path_get_dirname(path);
    if (!g_str_equal(parent, path))
        TRY(files_make_directory(parent, error));
    if (mkdir(path, 0777) != 0 && (errno != EEXIST || !g_file_test(path, G_FILE_TEST_IS_DIR)))
        return failure("create the directory", path, error);
    PsStatus status = sync_parent(path, error);
    if (status != PS_OK)
        rmdir(path); /* or the next call would take it to be on the disk */
    return status;
}

PsStatus files_rename(const char *from, const char *to, PsError *error)
{
    return rename(from, to) == 0 ? sync_parent(to, error) : failure("rename", from, error);
}

static PsStatus remove_tree(const char *path, PsError *error) // NOLINT(misc-no-recursion)
{
    struct stat found;
    if (lstat(path, &found) != 0)
        return errno == ENOENT ? PS_OK : failure("remove", path, error);
    g_autoptr(GPtrArray) names = NULL;
    if (S_ISDIR(found.st_mode))
        TRY(files_list(path, &names, error));
    for (size_t i = 0; names && i < names->len; i++) {
        g_autofree char *inside = g_build_filename(path, names->pdata[i], NULL);
        TRY(remove_tree(inside, error));
    }
    return (names ? rmdir(path) : unlink(path)) == 0 ? PS_OK : failure("remove", path, error);
}

bool files_exist(const char *path)
{
    struct stat found;
    return lstat(path, &found) == 0 || errno != ENOENT;
}

PsStatus files_remove(const char *path, PsError *error)
{
    if (!files_exist(path))
        return PS_OK;
    TRY(remove_tree(path, error));
    return sync_parent(path, error);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

PsStatus files_list(const char *path, GPtrArray **namesp, PsError *error)
{
    g_autoptr(GError) problem = NULL;
    g_autoptr(GDir) directory = g_dir_open(path, 0, &problem);
    if (!directory && problem->code != G_FILE_ERROR_NOENT)
        return error_set(error, PS_IO, "%s", problem->message);
    *namesp = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; directory && (name = g_dir_read_name(directory));)
        g_ptr_array_add(*namesp, g_strdup(name));
    g_ptr_array_sort(*namesp, compare_names);
    return PS_OK;
}
