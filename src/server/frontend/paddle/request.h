/* A request of sendrecv.SendRecvService, read from its bytes and checked against itself. Parsing needs no
 * socket and no engine. The caller owns the request, and lets one thread at a time use it. */
#pragma once

#include "sendrecv.pb-c.h"
#include "server/frontend/request_body.h"

typedef enum {
    PADDLE_SEND_VARIABLE,
    PADDLE_GET_VARIABLE,
    PADDLE_GET_VARIABLE_NO_BARRIER,
    PADDLE_PREFETCH_VARIABLE,
    PADDLE_CHECKPOINT_NOTIFY,
    N_PADDLE_METHODS,
} PsPaddleMethod;

/* What a request asks for: the method says part of it, and the varname the rest. */
typedef enum {
    ASKS_SEND,
    ASKS_BATCH_BARRIER,
    ASKS_COMPLETE,
    ASKS_GET,
    ASKS_FETCH_BARRIER,
    ASKS_GET_AT_ONCE,
    ASKS_PREFETCH,
    ASKS_CHECKPOINT,
} PsPaddleAsk;

typedef struct {
    PsRequestBody body;
    PsPaddleAsk asks;
    Sendrecv__VariableMessage *message; /* all pointers below lead into it */
    char variable[MAX_NAME + 1];        /* "" for none, and for the distributed table of a prefetch */
    const char *reply_name;

    /* Of a gradient. */
    int64_t trainer;  /* negative if its name has none */
    bool distributed; /* it is the distributed table's */
    bool sparse;
    float *values;
    size_t n_values;

    /* Of a sparse gradient, or a prefetch. */
    const int64_t *ids;
    size_t n_ids;

    const char *path; /* of a checkpoint's table file: relative, and with no ".." in it */
} PsPaddleRequest;

/* `path` is "/sendrecv.SendRecvService/SendVariable" and so on. N_PADDLE_METHODS if there is none. */
PsPaddleMethod paddle_find_method(const char *path);

/* Clear the request also after a failure. */
PsStatus paddle_request_parse(PsPaddleRequest *request, PsPaddleMethod method, PsReader bytes,
                              PsError *error);
void paddle_request_clear(PsPaddleRequest *request);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsPaddleRequest, paddle_request_clear)
