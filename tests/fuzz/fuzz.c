#include "fuzz.h"

/* Bad input is worth a warning. A critical message is GLib saying that we broke its rules. */
static GLogWriterOutput write_log(GLogLevelFlags level, const GLogField *fields, gsize n_fields, void *unused)
{
    if (level & (G_LOG_LEVEL_ERROR | G_LOG_LEVEL_CRITICAL)) {
        g_log_writer_standard_streams(level, fields, n_fields, NULL);
        abort();
    }
    return G_LOG_WRITER_HANDLED;
}

int LLVMFuzzerInitialize(int *argcp, char ***argvp)
{
    g_log_set_writer_func(write_log, NULL, NULL);
    return 0;
}

PsInput input_piece(PsInput *input)
{
    const uint8_t *cut = memmem(input->data, input->size, CUT, strlen(CUT));
    PsInput piece = {input->data, cut ? (size_t)(cut - input->data) : input->size};
    size_t taken = cut ? piece.size + strlen(CUT) : piece.size;
    *input = (PsInput){input->data + taken, input->size - taken};
    return piece;
}

void input_read(PsInput *input, void *out, size_t size)
{
    size_t taken = MIN(size, input->size);
    memset(out, 0, size);
    memcpy(out, input->data, taken);
    *input = (PsInput){input->data + taken, input->size - taken};
}

uint8_t input_byte(PsInput *input)
{
    uint8_t byte = 0;
    input_read(input, &byte, 1);
    return byte;
}

static struct iovec copy_of(const uint8_t *bytes, size_t size)
{
    return (struct iovec){memcpy(g_malloc(MAX(size, 1)), bytes, size), size};
}

PsReader scattered_init(PsScattered *scattered, PsInput bytes, size_t first_size)
{
    size_t first = MIN(first_size, bytes.size);
    *scattered = (PsScattered){{copy_of(bytes.data, first), copy_of(bytes.data + first, bytes.size - first)}};
    return (PsReader){scattered->pieces, 0, bytes.size};
}

void scattered_clear(PsScattered *scattered)
{
    g_free(scattered->pieces[0].iov_base);
    g_free(scattered->pieces[1].iov_base);
}

void wake_nobody(void *object)
{
}
