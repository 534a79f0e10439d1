/* ps_hash_id(). Users' tables are keyed by its results, so they never change. */
#include <xxhash.h>

#include "psclient.h"

int64_t ps_hash_id(const void *bytes, size_t size)
{
    return (int64_t)XXH64(bytes, size, 0);
}
