/* A Redis of our own, on a free port. A key is an id's eight bytes, and a value a row's. */
#pragma once

#include <hiredis/hiredis.h>

#include "psbench/bench.h"

enum {
    MOST_IDS = 2000,
    ROW_SIZE = SPARSE_WIDTH * sizeof(float),
};

typedef struct {
    GPid pid;
    int port;
    char *directory;
    redisContext *context;
} PsRedis;

void redis_start(PsRedis *redis, const char *program);
void redis_stop(PsRedis *redis);
/* Queues an MSET, or with NULL for `rows` an MGET. */
void redis_ask_rows(PsRedis *redis, const int64_t *ids, size_t n_ids, float (*rows)[SPARSE_WIDTH]);
/* Sends what is queued, and returns the next reply, which is no error. */
redisReply *redis_reply(PsRedis *redis);
