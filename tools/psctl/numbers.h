/* Lists of numbers on the command line and on standard output. */
#pragma once

#include "common/base/error.h"
#include "common/wire/dtype.h"

/* Reads "1,2,3" into int64_t. An id from 2^63 up is the same as the negative one with its bits. */
PsStatus numbers_parse_integers(const char *flag, const char *text, GArray **integersp, PsError *error);

/* Adds the ids in a file, or for "-" on standard input: one on each line, or all on one line. */
PsStatus numbers_read_ids(const char *path, GArray *ids, PsError *error);

/* Reads a flat JSON array, or standard input for "-", into elements of `dtype`. */
PsStatus numbers_parse_values(const char *text, PsDtype dtype, GArray **valuesp, PsError *error);

/* Prints a flat JSON array whose numbers read back to the same bits. */
void numbers_print(const void *values, size_t count, PsDtype dtype);
