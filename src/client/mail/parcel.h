/* A parcel's body on the wire (docs/protocol.md): the size of a ps.v1.Contents, that message, and then the
 * bytes and each tensor's values, each at a multiple of 64. */
#pragma once

#include "common/base/reader.h"
#include "common/wire/mail.h"
#include "common/wire/message.h"

/* A body to send, in pieces that mostly lie in the caller's memory. Its post owns it. */
typedef struct {
    GArray *pieces; /* of struct iovec */
    void *own;      /* the one piece that the body owns */
    size_t size;
    size_t n_payload; /* of the bytes and values alone */
} PsBody;

/* `parcel` may be NULL. Clear the body also after a failure. */
PsStatus body_of_parcel(PsBody *body, const PsParcel *parcel, bool dead, PsError *error);
/* The body of a failed answer. */
void body_of_text(PsBody *body, const char *text);
/* Copies the pieces into one that the body owns. */
PsStatus body_detach(PsBody *body, PsError *error);
void body_clear(PsBody *body);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsBody, body_clear)

static inline PsReader body_reader(const PsBody *body)
{
    return (PsReader){.piece = (const struct iovec *)body->pieces->data, .size = body->size};
}

/* A parcel that has arrived, or what went wrong with it. The PsParcel that users get is its first member. It
 * does not change once it is opened, and any thread may hold a reference. */
typedef struct {
    PsParcel parcel;
    Ps__V1__Parcel envelope; /* without its body */
    uint8_t *body;           /* NULL if there was no memory for it */
    size_t n_payload;
    PsError *failure;
    GList node; /* among the messages or the calls that wait */
    atomic_uint n_refs;
} PsArrival;

/* If the body is not small, the caller fills it in. */
PsArrival *arrival_new(const Ps__V1__Parcel *envelope);
/* Reads the body, which is whole. */
void arrival_open(PsArrival *arrival);
PsArrival *arrival_ref(PsArrival *arrival);
void arrival_unref(PsArrival *arrival);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsArrival, arrival_unref)

/* A trainer takes no more messages, or no more calls, while it holds this many bytes of them unhandled. */
#define MAX_BACKLOG (256 * KIB)

/* What the parcel counts against MAX_BACKLOG. */
static inline size_t arrival_size(const PsArrival *arrival)
{
    return sizeof *arrival + arrival->envelope.size;
}
