#include "common/wire/grpc_glue.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define HAND_OVER(address) __tsan_release(address)
#define TAKE_OVER(address) __tsan_acquire(address)
#else
#define HAND_OVER(address) (void)(address)
#define TAKE_OVER(address) (void)(address)
#endif

void glue_args_add(PsGrpcArgs *args, const char *key, int value)
{
    g_assert(args->list.num_args < G_N_ELEMENTS(args->items));
    args->items[args->list.num_args++] = (grpc_arg){GRPC_ARG_INTEGER, (char *)key, {.integer = value}};
}

/* With its scheme spelled out, a host called "dns" or "xds" is still a host. */
char *glue_target(const char *address)
{
    g_autofree char *escaped = g_uri_escape_string(address, ":/[]", false); /* gRPC decodes a % */
    return g_strconcat(g_str_has_prefix(address, "unix:") ? "" : "dns:///", escaped, NULL);
}

void glue_args_init(PsGrpcArgs *args, size_t max_message)
{
    args->list = (grpc_channel_args){0, args->items};
    glue_args_add(args, GRPC_ARG_ENABLE_CHANNELZ, 0);
    glue_args_add(args, GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 * MIB);
    glue_args_add(args, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, (int)max_message);
    /* gRPC inflates a message before it checks the size, so compression stays off. */
    glue_args_add(args, GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1);
    glue_args_add(args, GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    /* Pings find a remote end that vanished without closing, also during a long wait with no data. */
    glue_args_add(args, GRPC_ARG_KEEPALIVE_TIME_MS, 20000);
    glue_args_add(args, GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000);
    glue_args_add(args, GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    glue_args_add(args, GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

#ifdef HAVE_GPR_LOG_FUNCTION
#include <grpc/support/log.h>

static void (*log_writer)(const char *message);

static void on_log(gpr_log_func_args *entry)
{
    if (log_writer)
        log_writer(entry->message);
}

void glue_divert_log(void (*write)(const char *message))
{
    if (write) /* a follower's client must not silence its server */
        log_writer = write;
    if (!g_getenv("GRPC_VERBOSITY")) /* whoever sets that wants to see gRPC's log */
        gpr_set_log_function(on_log);
}
#else
void glue_divert_log(void (*write)(const char *message))
{
}
#endif

void *glue_tag(PsTag *tag)
{
    HAND_OVER(tag);
    return tag;
}

void glue_start(grpc_call *call, const grpc_op *batch, size_t n_ops, PsTag *tag)
{
    grpc_call_error result = grpc_call_start_batch(call, batch, n_ops, glue_tag(tag), NULL);
    g_assert(result == GRPC_CALL_OK);
}

grpc_event glue_next(grpc_completion_queue *queue, PsTime timeout)
{
    gpr_timespec deadline = timeout <= 0           ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                            : timeout >= NEVER / 2 ? gpr_inf_future(GPR_CLOCK_MONOTONIC)
                                                   : gpr_time_from_micros(timeout, GPR_TIMESPAN);
    grpc_event event = grpc_completion_queue_next(queue, deadline, NULL);
    if (event.type == GRPC_OP_COMPLETE)
        TAKE_OVER(event.tag);
    return event;
}

static void give_back(void *buffer)
{
    TAKE_OVER(buffer);
    frame_buffer_give(buffer);
}

grpc_byte_buffer *glue_send(grpc_call *call, bool first, PsFrameBuffer *buffer, size_t size, PsTag *tag)
{
    HAND_OVER(buffer);
    grpc_slice slice = grpc_slice_new_with_user_data(buffer, size, give_back, buffer);
    grpc_byte_buffer *message = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    grpc_op batch[] = {{GRPC_OP_SEND_INITIAL_METADATA},
                       {GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = message}};
    glue_start(call, batch + !first, 1 + first, tag);
    return message;
}

void glue_receive(grpc_call *call, grpc_byte_buffer **messagep, PsTag *tag)
{
    glue_start(call, &(grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = messagep}, 1, tag);
}

PsStatus glue_read(grpc_byte_buffer *message, GArray *pieces, PsReader *reader, PsError *error)
{
    if (message->data.raw.compression != GRPC_COMPRESS_NONE)
        return error_set(error, PS_PROTOCOL, "compressed messages are not accepted");
    grpc_slice_buffer *slices = &message->data.raw.slice_buffer;
    g_array_set_size(pieces, (guint)slices->count);
    for (size_t i = 0; i < slices->count; i++)
        g_array_index(pieces, struct iovec, i) =
            (struct iovec){GRPC_SLICE_START_PTR(slices->slices[i]), GRPC_SLICE_LENGTH(slices->slices[i])};
    *reader = (PsReader){.piece = (struct iovec *)pieces->data, .size = slices->length};
    return PS_OK;
}
