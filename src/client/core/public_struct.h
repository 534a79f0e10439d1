/* The structs of psclient.h start with their size, so that a program that was built against an older header
 * can pass a shorter one. These functions copy between the caller's version and the library's. `type` names
 * the struct in messages. */
#pragma once

#include "common/base/error.h"

/* Copies the caller's fields over `ours`, which holds the defaults. `theirs` may be NULL. */
PsStatus public_struct_read(void *ours, const void *theirs, const char *type, PsError *error);
/* Copies as many of the library's fields as the caller's struct has. */
PsStatus public_struct_write(void *theirs, const void *ours, const char *type, PsError *error);
