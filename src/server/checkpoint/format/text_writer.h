/* Writes a long text from the start of a file through a buffer of fixed size, and takes its checksum. The
 * caller prints into the buffer itself, one piece at a time (json_print.h). One thread at a time. */
#pragma once

#include <xxhash.h>

#include "server/base/budget.h"
#include "server/checkpoint/format/files.h"

#define MAX_TEXT_PIECE (16 * KIB)

typedef struct {
    const PsFile *file; /* NULL if the text is only measured */
    PsCharge charge;
    XXH3_state_t *hash;
    uint64_t size; /* of the text that has left the buffer */
    char *buffer;
    char *end; /* of the text in the buffer; MAX_TEXT_PIECE more bytes fit here */
} PsTextWriter;

void text_writer_init(PsTextWriter *writer, const PsFile *file, PsBudget *budget);
void text_writer_clear(PsTextWriter *writer);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsTextWriter, text_writer_clear)

/* Accepts the piece that the caller has printed from `writer->end` up to `end`. */
PsStatus text_writer_add(PsTextWriter *writer, char *end, PsError *error);
/* Writes the rest. `writer->size` is then the size of the whole text. */
PsStatus text_writer_finish(PsTextWriter *writer, uint64_t *checksump, PsError *error);
