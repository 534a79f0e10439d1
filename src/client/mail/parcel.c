#include "client/mail/parcel.h"

#include "client/core/public_struct.h"
#include "common/base/pages.h"

#define ALIGNMENT 64

static size_t aligned(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static PsStatus measure(const PsTensor *tensor, size_t *sizep, PsError *error)
{
    if ((unsigned)tensor->dtype >= N_DTYPES || tensor->n_dims > PS_MAX_DIMS)
        return error_set(error, PS_INVALID, "a tensor has a PsDtype, and at most %d dimensions", PS_MAX_DIMS);
    *sizep = dtypes[tensor->dtype].size;
    for (size_t i = 0; i < tensor->n_dims; i++)
        if (tensor->shape[i] < 0 || __builtin_mul_overflow(*sizep, (size_t)tensor->shape[i], sizep) ||
            *sizep > MAX_BODY)
            return error_set(error, PS_INVALID, "a tensor's shape is negative or too large");
    return PS_OK;
}

/* ---- Sending ---- */

static void add_piece(PsBody *body, const void *bytes, size_t size)
{
    static const uint8_t zeros[ALIGNMENT];
    struct iovec pieces[] = {{(void *)zeros, aligned(body->size) - body->size}, {(void *)bytes, size}};
    g_array_append_vals(body->pieces, pieces, 2);
    body->size = aligned(body->size) + size;
}

static PsStatus add_payload(GArray *payloads, const void *bytes, size_t size, PsError *error)
{
    if (size && !bytes)
        return error_set(error, PS_INVALID, "a buffer is NULL");
    if (size > MAX_BODY)
        return error_set(error, PS_INVALID, "the parcel is too large");
    g_array_append_val(payloads, ((struct iovec){(void *)bytes, size}));
    return PS_OK;
}

static PsStatus add_tensor(GArray *payloads, GArray *layout, const PsTensor *given, PsError *error)
{
    PsTensor tensor = PS_TENSOR_INIT;
    size_t size = 0;
    if (!given)
        return error_set(error, PS_INVALID, "a tensor is NULL");
    TRY(public_struct_read(&tensor, given, "PsTensor", error));
    TRY(measure(&tensor, &size, error));
    g_array_append_vals(layout, (int64_t[]){tensor.dtype, (int64_t)tensor.n_dims}, 2);
    g_array_append_vals(layout, tensor.shape, (guint)tensor.n_dims);
    return add_payload(payloads, tensor.values, size, error);
}

static void begin_body(PsBody *body, void *own, size_t size)
{
    *body = (PsBody){g_array_new(false, false, sizeof(struct iovec)), own};
    add_piece(body, own, size);
}

PsStatus body_of_parcel(PsBody *body, const PsParcel *given, bool dead, PsError *error)
{
    *body = (PsBody){0};
    PsParcel parcel = PS_PARCEL_INIT;
    TRY(public_struct_read(&parcel, given, "PsParcel", error));
    g_autoptr(GArray) payloads = g_array_new(false, false, sizeof(struct iovec));
    g_autoptr(GArray) layout = g_array_new(false, false, sizeof(int64_t));
    TRY(add_payload(payloads, parcel.bytes, parcel.n_bytes, error));
    for (size_t i = 0; i < parcel.n_tensors; i++)
        TRY(add_tensor(payloads, layout, parcel.tensors ? parcel.tensors[i] : NULL, error));

    Ps__V1__Contents contents = PS__V1__CONTENTS__INIT;
    contents.type = parcel.type;
    contents.dead = dead;
    contents.sent_at = time_to_seconds(g_get_real_time());
    contents.n_bytes = parcel.n_bytes;
    contents.layout = (int64_t *)layout->data;
    contents.n_layout = layout->len;
    uint64_t *head = g_malloc(sizeof *head + ps__v1__contents__get_packed_size(&contents));
    *head = ps__v1__contents__pack(&contents, (uint8_t *)(head + 1));
    begin_body(body, head, sizeof *head + *head);
    for (size_t i = 0; i < payloads->len; i++) {
        struct iovec payload = g_array_index(payloads, struct iovec, i);
        add_piece(body, payload.iov_base, payload.iov_len);
        body->n_payload += payload.iov_len;
        if (body->size > MAX_BODY)
            return error_set(error, PS_INVALID, "the parcel is too large");
    }
    return PS_OK;
}

void body_of_text(PsBody *body, const char *text)
{
    char *own = g_strndup(text, strnlen(text, MAX_REASON));
    begin_body(body, own, strlen(own));
}

PsStatus body_detach(PsBody *body, PsError *error)
{
    PsBody borrowed = *body;
    PsReader reader = body_reader(&borrowed);
    void *own = g_try_malloc(reader.size + 1);
    if (!own)
        return error_no_memory(error, reader.size);
    reader_read(&reader, own, borrowed.size);
    begin_body(body, own, borrowed.size);
    body->n_payload = borrowed.n_payload;
    body_clear(&borrowed);
    return PS_OK;
}

void body_clear(PsBody *body)
{
    g_clear_pointer(&body->pieces, g_array_unref);
    g_clear_pointer(&body->own, g_free);
}

/* ---- Arriving ---- */

PsArrival *arrival_new(const Ps__V1__Parcel *envelope)
{
    PsArrival *arrival = g_new(PsArrival, 1);
    *arrival = (PsArrival){
        .parcel = PS_PARCEL_INIT,
        .envelope = *envelope,
        .body = pages_borrow(envelope->size),
        .n_refs = 1,
    };
    arrival->envelope.body = (ProtobufCBinaryData){0};
    arrival->envelope.key = g_strdup(envelope->key);
    arrival->parcel.sender_name = arrival->envelope.name = g_strdup(envelope->name);
    arrival->parcel.sender = (int)envelope->rank;
    if (arrival->body && envelope->body.len)
        copy_values(arrival->body, envelope->body.data, MIN(envelope->body.len, envelope->size));
    return arrival;
}

static PsStatus locate(PsArrival *arrival, size_t *offsetp, size_t size, const void **bytesp, PsError *error)
{
    size_t offset = aligned(*offsetp);
    if (offset > arrival->envelope.size || size > arrival->envelope.size - offset)
        return error_set(error, PS_PROTOCOL, "it is shorter than it says");
    *bytesp = arrival->body + offset;
    *offsetp = offset + size;
    arrival->n_payload += size;
    return PS_OK;
}

static PsStatus read_tensors(PsArrival *arrival, const Ps__V1__Contents *contents, size_t offset,
                             GPtrArray *tensors, PsError *error)
{
    for (size_t at = 0; at < contents->n_layout;) {
        const int64_t *numbers = contents->layout + at;
        size_t n_left = contents->n_layout - at, size = 0;
        if (n_left < 2 || (uint64_t)numbers[1] > MIN(n_left - 2, PS_MAX_DIMS))
            return error_set(error, PS_PROTOCOL, "its layout is malformed");
        PsTensor *tensor = g_new(PsTensor, 1);
        *tensor =
            (PsTensor){.size = sizeof *tensor, .dtype = (PsDtype)numbers[0], .n_dims = (size_t)numbers[1]};
        g_ptr_array_add(tensors, tensor);
        memcpy(tensor->shape, numbers + 2, tensor->n_dims * sizeof *numbers);
        TRY(measure(tensor, &size, error));
        TRY(locate(arrival, &offset, size, &tensor->values, error));
        at += 2 + tensor->n_dims;
    }
    return PS_OK;
}

static PsStatus read_contents(PsArrival *arrival, PsError *error)
{
    const uint64_t *head = (const uint64_t *)arrival->body;
    size_t size = arrival->envelope.size;
    if (!head)
        return error_no_memory(error, size);
    if (size < sizeof *head || *head > size - sizeof *head)
        return error_set(error, PS_PROTOCOL, "it is shorter than it says");
    UNPACKED(Ps__V1__Contents)
    contents = message_unpack(&ps__v1__contents__descriptor, head + 1, *head, error);
    if (!contents)
        return error->status;

    PsParcel *parcel = &arrival->parcel;
    parcel->type = contents->type;
    parcel->dead = contents->dead;
    parcel->sent_at = contents->sent_at;
    parcel->n_bytes = contents->n_bytes;
    size_t offset = sizeof *head + *head;
    TRY(locate(arrival, &offset, parcel->n_bytes, &parcel->bytes, error));
    GPtrArray *tensors = g_ptr_array_new();
    PsStatus status = read_tensors(arrival, contents, offset, tensors, error);
    parcel->n_tensors = tensors->len;
    parcel->tensors = (const PsTensor **)g_ptr_array_free(tensors, false);
    return status;
}

/* A peer cannot make up a status that would mean something else here, such as that the run is over. */
static PsStatus read_refusal(const PsArrival *arrival, PsError *error)
{
    PsStatus status = arrival->envelope.status;
    if (status != PS_NOT_FOUND && status != PS_PEER_GONE && status != PS_EXHAUSTED)
        status = PS_HANDLER_FAILED;
    return error_set(error, status, "%.*s", (int)MIN(arrival->envelope.size, sizeof error->message),
                     arrival->body);
}

void arrival_open(PsArrival *arrival)
{
    PsError error;
    if (arrival->body && arrival->envelope.status != PS_OK) {
        read_refusal(arrival, &error);
    } else if (read_contents(arrival, &error) != PS_OK) {
        g_autofree char *who = peer_describe(arrival->envelope.rank, arrival->envelope.name);
        error_prefix(&error, "a parcel from %s is dropped", who);
    } else {
        return;
    }
    arrival->failure = g_memdup2(&error, sizeof error);
}

void arrival_unref(PsArrival *arrival)
{
    if (--arrival->n_refs)
        return;
    for (size_t i = 0; i < arrival->parcel.n_tensors; i++)
        g_free((void *)arrival->parcel.tensors[i]);
    g_free((void *)arrival->parcel.tensors);
    pages_give_back(arrival->body, arrival->envelope.size);
    g_free(arrival->envelope.key);
    g_free(arrival->envelope.name);
    g_free(arrival->failure);
    g_free(arrival);
}

PsArrival *arrival_ref(PsArrival *arrival)
{
    arrival->n_refs++;
    return arrival;
}
