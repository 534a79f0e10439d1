/* File operations whose errors name the file and the cause. PS_IO means that the system could not do it, and
 * says nothing about what is on the disk. Any thread. */
#pragma once

#include "common/base/error.h"

typedef struct {
    int fd; /* -1 if it is not open */
    char *path;
    uint64_t size; /* when it was opened */
} PsFile;

#define FILE_CLOSED ((PsFile){-1})

/* Close the file also after a failure. */
PsStatus file_open(PsFile *file, const char *path, PsError *error);
/* For a file of a checkpoint: one that is known not to be there is PS_CORRUPT. */
PsStatus file_open_required(PsFile *file, const char *path, PsError *error);
PsStatus file_create(PsFile *file, const char *path, PsError *error);
void file_close(PsFile *file);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsFile, file_close)

/* A file that ends too early is PS_CORRUPT. */
PsStatus file_read(const PsFile *file, uint64_t offset, void *bytes, size_t size, PsError *error);
/* Also starts writing to the disk, so that file_sync() has little left to do. */
PsStatus file_write(const PsFile *file, uint64_t offset, const void *bytes, size_t size, PsError *error);
PsStatus file_sync(const PsFile *file, PsError *error);

/* Each of these is on the disk when it returns. */
PsStatus files_put(const char *path, const void *bytes, size_t size, PsError *error);
PsStatus files_make_directory(const char *path, PsError *error); /* and its parents */
PsStatus files_rename(const char *from, const char *to, PsError *error);
/* A file, or a directory with all that is in it; links are not followed. One that is not there is no failure.
 */
PsStatus files_remove(const char *path, PsError *error);

typedef enum {
    FILE_ABSENT,
    FILE_DIRECTORY,
    FILE_OTHER,
} PsFileKind;

/* Follows links. One that leads nowhere is a failure, since its volume may not be mounted yet. */
PsStatus files_look(const char *path, PsFileKind *kindp, PsError *error);
/* False also if that cannot be found out. */
bool files_known_absent(const char *path);
/* The names in a directory, sorted; none if it is not there. */
PsStatus files_list(const char *path, GPtrArray **namesp, PsError *error);
