#include "ratings.h"

#include <errno.h>
#include <error.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define COLUMNS "userId,movieId,rating[,timestamp]"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    MAX_FIELDS = 4
};

typedef struct {
    const char *path;
    size_t line;
    int n_fields; /* of the first line that is not blank */
} Reader;

#define FAIL(reader, format, ...) \
    error(1, 0, "%s, line %zu: " format, (reader)->path, (reader)->line, ##__VA_ARGS__)

/* Without the blanks and the pair of quotes around it. */
static char *trim(char *field)
{
    field += strspn(field, " \t");
    size_t length = strlen(field);
    while (length && strchr(" \t\r\n", field[length - 1]))
        length--;
    if (length >= 2 && field[0] == '"' && field[length - 1] == '"')
        field++, length -= 2;
    field[length] = '\0';
    return field;
}

static int64_t read_id(const Reader *reader, const char *column, const char *text)
{
    char *end = NULL;
    errno = 0;
    int64_t id = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        FAIL(reader, "%s is '%.40s', not a whole number of 64 bits; the columns are " COLUMNS, column, text);
    return id;
}

static float read_stars(const Reader *reader, const char *text)
{
    char *end = NULL;
    float stars = strtof(text, &end);
    if (end == text || *end || !(stars >= 0 && stars <= 5))
        FAIL(reader, "rating is '%.40s', not a number from 0 to 5", text);
    return stars;
}

/* Returns false for the header, and for a blank line or a spreadsheet's empty row. */
static bool read_line(Reader *reader, char *line, size_t length, Rating *rating)
{
    if (strlen(line) != length)
        FAIL(reader, "there is a zero byte; save the file as CSV in UTF-8");
    const char *ending = line + strcspn(line, "\r\n");
    if (ending[strspn(ending, "\r\n")])
        FAIL(reader, "lines must end with LF or CRLF, not with CR alone");
    if (strncmp(line, BYTE_ORDER_MARK, 3) == 0)
        line += 3;
    if (!line[strspn(line, ", \t\r\n")])
        return false;

    const char *fields[MAX_FIELDS] = {"", "", "", ""};
    int n_fields = 0;
    for (; line; n_fields++) {
        char *field = strsep(&line, ",");
        if (n_fields < MAX_FIELDS)
            fields[n_fields] = trim(field);
    }
    if (n_fields < 3 || n_fields > MAX_FIELDS)
        FAIL(reader, "expected " COLUMNS " with commas between, but found %d field%s", n_fields,
             n_fields == 1 ? "" : "s");
    if (!reader->n_fields) {
        reader->n_fields = n_fields;
        if (!strcasecmp(fields[0], "userId") && !strcasecmp(fields[1], "movieId") &&
            !strcasecmp(fields[2], "rating"))
            return false;
    }
    if (n_fields != reader->n_fields)
        FAIL(reader, "there are %d fields, but %d in the lines before", n_fields, reader->n_fields);
    rating->user = read_id(reader, "userId", fields[0]);
    rating->film = read_id(reader, "movieId", fields[1]);
    rating->stars = read_stars(reader, fields[2]);
    return true;
}

/* The room doubles whenever the count reaches a power of two. */
static void append(Ratings *ratings, Rating rating)
{
    if ((ratings->count & (ratings->count - 1)) == 0)
        ratings->items = reallocarray(ratings->items, 2 * ratings->count + 1, sizeof rating);
    if (!ratings->items)
        error(1, errno, "cannot hold the ratings");
    ratings->items[ratings->count++] = rating;
}

void ratings_load(const char *path, Ratings *training, Ratings *test)
{
    *training = *test = (Ratings){NULL, 0};
    FILE *file = fopen(path, "r");
    if (!file)
        error(1, errno, "cannot open %s", path);
    Reader reader = {path, 1, 0};
    char *line = NULL;
    size_t room = 0, count = 0;
    for (ssize_t length; (length = getline(&line, &room, file)) >= 0; reader.line++) {
        Rating rating;
        if (read_line(&reader, line, (size_t)length, &rating))
            append(++count % 10 ? training : test, rating);
    }
    if (!feof(file))
        error(1, errno, "cannot read %s", path);
    if (!test->count)
        error(1, 0, "%s has too few ratings to hold out every tenth: %zu", path, count);
    free(line);
    fclose(file);
}

void ratings_shuffle(Ratings *ratings, uint64_t seed)
{
    unsigned short state[3] = {0x330e, (unsigned short)seed, (unsigned short)(seed >> 16)};
    for (size_t n_left = ratings->count; n_left > 1; n_left--) {
        size_t chosen = (size_t)(erand48(state) * (double)n_left);
        Rating last = ratings->items[n_left - 1];
        ratings->items[n_left - 1] = ratings->items[chosen];
        ratings->items[chosen] = last;
    }
}
