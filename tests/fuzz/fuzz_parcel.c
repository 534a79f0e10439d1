/* A parcel's body from another trainer, as a client reads it. All that is accepted must lie in the body, and
 * come out the same when it is sent on. The first byte is the status of an answer. If the second is odd, the
 * length of the contents is made to suit the first piece. */
#include "client/mail/parcel.h"
#include "fuzz.h"

static PsArrival *open_body(uint8_t *bytes, size_t size, uint32_t status)
{
    Ps__V1__Parcel envelope = PS__V1__PARCEL__INIT;
    envelope.status = status;
    envelope.size = size;
    envelope.body = (ProtobufCBinaryData){size, bytes};
    PsArrival *arrival = arrival_new(&envelope);
    arrival_open(arrival);
    return arrival;
}

static void check_inside(const PsArrival *arrival, const void *bytes, double size)
{
    const uint8_t *first = bytes;
    g_assert(first >= arrival->body && (uintptr_t)first % 64 == 0);
    g_assert((double)(first - arrival->body) + size <= (double)arrival->envelope.size);
}

static void check_bounds(const PsArrival *arrival)
{
    const PsParcel *parcel = &arrival->parcel;
    check_inside(arrival, parcel->bytes, (double)parcel->n_bytes);
    for (size_t i = 0; i < parcel->n_tensors; i++) {
        const PsTensor *tensor = parcel->tensors[i];
        g_assert((unsigned)tensor->dtype < N_DTYPES && tensor->n_dims <= PS_MAX_DIMS);
        double size = (double)dtypes[tensor->dtype].size;
        for (size_t dim = 0; dim < tensor->n_dims; dim++) {
            g_assert(tensor->shape[dim] >= 0);
            size *= (double)tensor->shape[dim];
        }
        check_inside(arrival, tensor->values, size);
    }
}

static void check_round_trip(const PsArrival *first)
{
    PsBody body;
    PsError error;
    if (body_of_parcel(&body, &first->parcel, first->parcel.dead, &error) != PS_OK ||
        body_detach(&body, &error) != PS_OK)
        g_error("%s", error.message);
    g_autoptr(PsArrival) second = open_body(body.own, body.size, PS_OK);
    body_clear(&body);
    const PsParcel *was = &first->parcel, *is = &second->parcel;
    g_assert(!second->failure && second->n_payload == first->n_payload);
    g_assert(is->type == was->type && is->dead == was->dead && is->n_tensors == was->n_tensors);
    g_assert(is->n_bytes == was->n_bytes && memcmp(is->bytes, was->bytes, is->n_bytes) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PsInput input = {data, size};
    uint8_t status = input_byte(&input);
    bool mends_length = input_byte(&input) & 1;
    PsInput contents = input_piece(&input);
    g_autoptr(GByteArray) body = g_byte_array_new();
    if (mends_length)
        g_byte_array_append(body, (const uint8_t *)&(uint64_t){contents.size}, sizeof(uint64_t));
    g_byte_array_append(body, contents.data, (guint)contents.size);
    g_byte_array_append(body, input.data, (guint)input.size);

    g_autoptr(PsArrival) arrival = open_body(body->data, body->len, status);
    if (arrival->failure) {
        g_assert(arrival->failure->status != PS_OK && !status_is_fatal(arrival->failure->status));
    } else {
        check_bounds(arrival);
        check_round_trip(arrival);
    }
    return 0;
}
