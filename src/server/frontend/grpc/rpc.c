/* Who runs a call, and when the call ends.
 *
 * All serving threads share one completion queue, so two events of one call can reach two threads at once. A
 * call is therefore an actor with no lock. A thread that gets an event sets the event's bit in `events`,
 * together with RUNNING. If RUNNING was clear, that thread runs the call, until it can clear RUNNING with no
 * event left. Otherwise the thread goes on, and the running thread handles the event. No thread ever waits
 * for another's call.
 *
 * Each kind of event has one tag, and at most one batch outstanding. rpc_wake() makes its event with an empty
 * batch, which gRPC completes at once, so that the waker does none of the call's work under its own locks.
 *
 * A call ends in two steps. Its kind is stopped when the kind finishes the call or gRPC closes it, whichever
 * comes first, and after that nothing starts a batch or a wake. The call is freed when its last outstanding
 * batch has come back. The batch for RPC_CLOSED is started first, so a call is never freed while it is open.
 */
#include "server/frontend/grpc/rpc.h"

#define RUNNING (1u << N_RPC_EVENTS)
#define SENDS (1u << RPC_SENT | 1u << RPC_FINISHED)
#define BEARER "bearer "

static atomic_uint n_sending; /* answers of all calls that are being made or sent */

/* The switch has no default, so that the compiler asks for each new status. */
static grpc_status_code code_of(PsStatus status)
{
    switch (status) {
    case PS_OK:
        return GRPC_STATUS_OK;
    case PS_INVALID:
    case PS_NOT_FINITE:
    case PS_PROTOCOL:
        return GRPC_STATUS_INVALID_ARGUMENT;
    case PS_NOT_FOUND:
        return GRPC_STATUS_NOT_FOUND;
    case PS_CONFLICT:
    case PS_MISUSE:
        return GRPC_STATUS_FAILED_PRECONDITION;
    case PS_EXHAUSTED:
        return GRPC_STATUS_RESOURCE_EXHAUSTED;
    case PS_TIMEOUT:
        return GRPC_STATUS_DEADLINE_EXCEEDED;
    case PS_CANCELLED:
        return GRPC_STATUS_CANCELLED;
    case PS_UNAUTHENTICATED:
        return GRPC_STATUS_UNAUTHENTICATED;
    case PS_DENIED:
        return GRPC_STATUS_PERMISSION_DENIED;
    case PS_STOPPED:
    case PS_UNAVAILABLE:
    case PS_BUSY:
    case PS_INJECTED:
        return GRPC_STATUS_UNAVAILABLE;
    case PS_TRAINER_LOST:
    case PS_EXPELLED:
    case PS_RESTARTED:
    case PS_PEER_GONE:
    case PS_ABORTED:
    case PS_UNPINNED:
        return GRPC_STATUS_ABORTED;
    case PS_CORRUPT:
        return GRPC_STATUS_DATA_LOSS;
    case PS_HANDLER_FAILED:
        return GRPC_STATUS_UNKNOWN;
    case PS_IO:
    case PS_PENDING:
        break;
    }
    return GRPC_STATUS_INTERNAL;
}

/* Returns the tag for a batch that is about to be started. */
static PsTag *count_batch(PsRpc *rpc, PsRpcEvent event)
{
    rpc->n_batches++;
    if (SENDS >> event & 1)
        n_sending++;
    return &rpc->tags[event].tag;
}

static void stop_kind(PsRpc *rpc)
{
    const PsRpcKind *kind = g_steal_pointer(&rpc->kind);
    if (kind)
        kind->stop(rpc);
}

static grpc_op op_to_send_copy(PsRpc *rpc, const void *bytes, size_t size)
{
    grpc_slice slice = grpc_slice_from_copied_buffer(bytes ?: "", size);
    rpc->sending = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return (grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = rpc->sending};
}

static void finish(PsRpc *rpc, grpc_status_code code, const char *message, GBytes *reply)
{
    grpc_op batch[3];
    size_t n_ops = 0;
    if (!rpc->sent_metadata)
        batch[n_ops++] = (grpc_op){GRPC_OP_SEND_INITIAL_METADATA};
    if (reply)
        batch[n_ops++] = op_to_send_copy(rpc, g_bytes_get_data(reply, NULL), g_bytes_get_size(reply));
    grpc_slice details = grpc_slice_from_copied_string(message);
    batch[n_ops++] = (grpc_op){GRPC_OP_SEND_STATUS_FROM_SERVER,
                               .data.send_status_from_server = {.status = code, .status_details = &details}};
    glue_start(rpc->call, batch, n_ops, count_batch(rpc, RPC_FINISHED));
    grpc_slice_unref(details);
    stop_kind(rpc);
}

void rpc_finish(PsRpc *rpc, const PsError *error, GBytes *reply)
{
    finish(rpc, error ? code_of(error->status) : GRPC_STATUS_OK, error ? error->message : "", reply);
}

void rpc_receive(PsRpc *rpc)
{
    g_clear_pointer(&rpc->received, grpc_byte_buffer_destroy);
    glue_receive(rpc->call, &rpc->received, count_batch(rpc, RPC_RECEIVED));
}

PsStatus rpc_read(PsRpc *rpc, PsReader *reader, PsError *error)
{
    if (!rpc->received)
        return error_set(error, PS_PROTOCOL, "the call has no request");
    return glue_read(rpc->received, rpc->pieces, reader, error);
}

void rpc_send(PsRpc *rpc, PsFrameBuffer *buffer, size_t size)
{
    rpc->sending = glue_send(rpc->call, !rpc->sent_metadata, buffer, size, count_batch(rpc, RPC_SENT));
    rpc->sent_metadata = true;
}

void rpc_send_copy(PsRpc *rpc, const void *bytes, size_t size)
{
    grpc_op batch[] = {{GRPC_OP_SEND_INITIAL_METADATA}, op_to_send_copy(rpc, bytes, size)};
    glue_start(rpc->call, batch + rpc->sent_metadata, 2 - rpc->sent_metadata, count_batch(rpc, RPC_SENT));
    rpc->sent_metadata = true;
}

bool rpc_any_is_sending(void)
{
    return n_sending > 0;
}

/* The margin covers a tick, a busy machine and the way back. */
void rpc_bring_deadline_forward(PsRpc *rpc)
{
    PsTime left = gpr_time_to_millis(gpr_time_sub(rpc->deadline, gpr_now(rpc->deadline.clock_type)));
    PsTime margin = CLAMP(left * MILLISECOND / 8, 2 * TICK, SECOND);
    rpc->deadline = gpr_time_sub(rpc->deadline, gpr_time_from_micros(margin, GPR_TIMESPAN));
}

bool rpc_is_due(const PsRpc *rpc)
{
    return gpr_time_cmp(gpr_now(rpc->deadline.clock_type), rpc->deadline) >= 0;
}

void rpc_wake(void *object)
{
    PsRpc *rpc = object;
    if (!atomic_exchange(&rpc->waking, true))
        glue_start(rpc->call, NULL, 0, &rpc->tags[RPC_WOKEN].tag);
}

static void free_rpc(PsRpc *rpc)
{
    g_clear_pointer(&rpc->received, grpc_byte_buffer_destroy);
    g_clear_pointer(&rpc->sending, grpc_byte_buffer_destroy);
    g_array_unref(rpc->pieces);
    gpr_free(rpc->method);
    g_free(rpc->token);
    g_free(rpc->request_id);
    grpc_call_unref(rpc->call);
    rpc->freed(rpc->object);
    g_free(rpc);
}

/* Returns whether the call lives on. */
static bool handle_events(PsRpc *rpc, unsigned events)
{
    rpc->n_batches -= (unsigned)__builtin_popcount(events & ~(1u << RPC_BEGUN | 1u << RPC_WOKEN));
    if (events & 1u << RPC_WOKEN)
        rpc->waking = false;
    if (events & 1u << RPC_SENT)
        g_clear_pointer(&rpc->sending, grpc_byte_buffer_destroy);
    if (events & 1u << RPC_CLOSED)
        stop_kind(rpc);
    n_sending++; /* an answer counts while it is being made, so that psd does not exit before it is sent */
    if (rpc->kind)
        rpc->kind->advance(rpc, events);
    n_sending -= 1 + (unsigned)__builtin_popcount(events & SENDS);
    if (rpc->n_batches || rpc->waking)
        return true;
    free_rpc(rpc);
    return false;
}

/* The calling thread is the one that has set RUNNING. */
static void run_until_idle(PsRpc *rpc)
{
    for (unsigned idle = RUNNING; handle_events(rpc, atomic_exchange(&rpc->events, RUNNING) & ~RUNNING);
         idle = RUNNING)
        if (atomic_compare_exchange_strong(&rpc->events, &idle, 0))
            return;
}

static void on_tag(void *object, bool ok)
{
    struct PsRpcTag *tag = object;
    PsRpc *rpc = tag->rpc;
    if (!(atomic_fetch_or(&rpc->events, 1u << (tag - rpc->tags) | RUNNING) & RUNNING))
        run_until_idle(rpc);
}

static void refuse_unknown_method(PsRpc *rpc, unsigned events)
{
    finish(rpc, GRPC_STATUS_UNIMPLEMENTED, "psd has no such method", NULL);
}

static void stop_nothing(PsRpc *rpc)
{
}

const PsRpcKind rpc_kind_unknown = {.advance = refuse_unknown_method, .stop = stop_nothing};

/* The first value of that key which has the prefix, without the prefix; or "". */
static char *find_value(const grpc_metadata_array *metadata, const char *key, const char *prefix)
{
    for (size_t i = 0; i < metadata->count; i++) {
        if (grpc_slice_str_cmp(metadata->metadata[i].key, key) != 0)
            continue;
        grpc_slice value = metadata->metadata[i].value;
        g_autofree char *text =
            g_strndup((const char *)GRPC_SLICE_START_PTR(value), GRPC_SLICE_LENGTH(value));
        if (text && g_ascii_strncasecmp(text, prefix, strlen(prefix)) == 0)
            return g_strstrip(g_strdup(text + strlen(prefix)));
    }
    return g_strdup("");
}

void rpc_begin(PsService *service, const PsRpcKind *kind, grpc_call *call, grpc_call_details *details,
               const grpc_metadata_array *metadata, void (*freed)(void *object), void *object)
{
    PsRpc *rpc = g_new(PsRpc, 1);
    *rpc = (PsRpc){
        .service = service,
        .kind = kind,
        .method = grpc_slice_to_c_string(details->method),
        .token = find_value(metadata, "authorization", BEARER),
        .request_id = find_value(metadata, "ps-request-id", ""),
        .began_at = g_get_monotonic_time(),
        .deadline = details->deadline,
        .call = call,
        .pieces = g_array_new(false, false, sizeof(struct iovec)),
        .events = RUNNING | 1u << RPC_BEGUN,
        .freed = freed,
        .object = object,
    };
    grpc_call_details_destroy(details);
    for (size_t event = 0; event < N_RPC_EVENTS; event++) {
        PsTag tag = {
            .done = on_tag, .object = &rpc->tags[event], .party = rpc, .is_wake = event == RPC_WOKEN};
        rpc->tags[event] = (struct PsRpcTag){tag, rpc};
    }
    glue_start(
        call,
        &(grpc_op){GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &rpc->cancelled}, 1,
        count_batch(rpc, RPC_CLOSED));
    run_until_idle(rpc);
}
