#include "client/core/public_struct.h"

static PsStatus check_size(const void *theirs, const char *type, PsError *error)
{
    if (theirs && *(const size_t *)theirs > sizeof(size_t) && *(const size_t *)theirs < 64 * KIB)
        return PS_OK;
    return error_set(error, PS_INVALID, "the %s must start from its _INIT macro", type);
}

PsStatus public_struct_read(void *ours, const void *theirs, const char *type, PsError *error)
{
    if (!theirs)
        return PS_OK;
    TRY(check_size(theirs, type, error));
    size_t size = *(const size_t *)theirs;
    if (size > *(size_t *)ours)
        return error_set(error, PS_INVALID,
                         "the %s is from a newer psclient.h than this library's, " PSD_VERSION, type);
    memcpy((size_t *)ours + 1, (const size_t *)theirs + 1, size - sizeof size);
    return PS_OK;
}

PsStatus public_struct_write(void *theirs, const void *ours, const char *type, PsError *error)
{
    TRY(check_size(theirs, type, error));
    memcpy((size_t *)theirs + 1, (const size_t *)ours + 1,
           MIN(*(size_t *)theirs, *(const size_t *)ours) - sizeof(size_t));
    return PS_OK;
}
