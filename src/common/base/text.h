/* Names and numbers as people write them, in no locale. */
#pragma once

#include "common/base/error.h"

#define MAX_NAME 255

/* `what` is "variable", "job" and so on. */
PsStatus text_check_name(const char *what, const char *name, PsError *error);

/* Compares in a time that tells nothing of the secret but its length. */
bool text_is_secret(const char *guess, const char *secret);
/* Copies as many whole characters of UTF-8 as fit into `room` bytes, with the NUL. */
void text_copy(char *to, const char *text, size_t room);

/* A finite number, with nothing after it. */
bool text_to_number(const char *text, double *numberp);
/* A count of bytes, such as "4096", "64K" or "1.5G", in powers of 1024. */
bool text_to_size(const char *text, uint64_t *sizep);

/* The text_of_ functions return their text in this struct, so that it can be an argument of printf:
 * text_of_size(n).text. */
typedef struct {
    char text[G_ASCII_DTOSTR_BUF_SIZE];
} PsShortText;

/* With as few digits as read back to the same number. */
PsShortText text_of_double(double number);
PsShortText text_of_float(float number);
PsShortText text_of_size(uint64_t bytes);

/* Appends "rank 2" or "ranks 0, 3 and 5"; a long list ends with "and 40 more". */
void text_append_ranks(GString *text, const uint32_t *ranks, size_t n_ranks);
