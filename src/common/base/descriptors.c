#include "common/base/descriptors.h"

#include <string.h>
#include <sys/socket.h>

/* A few bytes, with room for exactly one file. */
typedef struct {
    struct msghdr message;
    struct iovec piece;
    char bytes[64];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} PsEnvelope;

static struct msghdr *envelope_init(PsEnvelope *envelope, size_t n_bytes)
{
    *envelope = (PsEnvelope){{.msg_iov = &envelope->piece, 1, envelope->control, CMSG_LEN(sizeof(int))},
                             {envelope->bytes, n_bytes}};
    return &envelope->message;
}

bool descriptor_send(int socket, int file)
{
    PsEnvelope envelope;
    struct cmsghdr *control = CMSG_FIRSTHDR(envelope_init(&envelope, 1));
    *control = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(control), &file, sizeof file);
    return sendmsg(socket, &envelope.message, MSG_NOSIGNAL) == 1;
}

int descriptor_receive(int socket, size_t n_bytes, int *filep)
{
    PsEnvelope envelope;
    struct msghdr *message = envelope_init(&envelope, n_bytes);
    int n_read = (int)recvmsg(socket, message, MSG_CMSG_CLOEXEC);
    struct cmsghdr *control = n_read < 0 ? NULL : CMSG_FIRSTHDR(message);
    *filep = -1;
    if (control && control->cmsg_type == SCM_RIGHTS && control->cmsg_len >= CMSG_LEN(sizeof *filep))
        memcpy(filep, CMSG_DATA(control), sizeof *filep);
    return n_read;
}
