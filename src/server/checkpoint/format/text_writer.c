#include "server/checkpoint/format/text_writer.h"

#define BUFFER_SIZE (256 * KIB)

void text_writer_init(PsTextWriter *writer, const PsFile *file, PsBudget *budget)
{
    char *buffer = g_malloc(BUFFER_SIZE);
    *writer = (PsTextWriter){
        .file = file,
        .charge = CHARGE(budget, MEMORY_MANIFESTS),
        .hash = XXH3_createState(),
        .buffer = buffer,
        .end = buffer,
    };
    XXH3_64bits_reset(writer->hash);
    charge_force(&writer->charge, BUFFER_SIZE);
}

void text_writer_clear(PsTextWriter *writer)
{
    XXH3_freeState(writer->hash);
    g_free(writer->buffer);
    charge_release(&writer->charge);
}

static PsStatus flush(PsTextWriter *writer, PsError *error)
{
    size_t size = (size_t)(writer->end - writer->buffer);
    if (writer->file) {
        XXH3_64bits_update(writer->hash, writer->buffer, size);
        TRY(file_write(writer->file, writer->size, writer->buffer, size, error));
    }
    writer->size += size;
    writer->end = writer->buffer;
    return PS_OK;
}

PsStatus text_writer_add(PsTextWriter *writer, char *end, PsError *error)
{
    g_assert((size_t)(end - writer->end) <= MAX_TEXT_PIECE);
    writer->end = end;
    return (size_t)(end - writer->buffer) > BUFFER_SIZE - MAX_TEXT_PIECE ? flush(writer, error) : PS_OK;
}

PsStatus text_writer_finish(PsTextWriter *writer, uint64_t *checksump, PsError *error)
{
    TRY(flush(writer, error));
    *checksump = XXH3_64bits_digest(writer->hash);
    return PS_OK;
}
