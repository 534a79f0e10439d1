/* ps_buffer_new() and ps_buffer_free(). */
#include "client/runtime/buffers.h"

#include "client/api/client.h"

static PsStatus new_buffer(size_t size, void **bufferp, PsError *error)
{
    REQUIRE(bufferp);
    return buffers_new(size, bufferp, error);
}

PsStatus ps_buffer_new(size_t size, void **bufferp)
{
    PsError error;
    return api_return(new_buffer(size, bufferp, &error), &error);
}

PsStatus ps_buffer_free(void *buffer)
{
    PsError error;
    return api_return(buffer ? buffers_free(buffer, &error) : PS_OK, &error);
}
