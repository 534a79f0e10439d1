#include "mpi/channel.h"

#include "common/wire/frame.h"

PsMpiChannel *channel_new(PsMpiHeaders *headers, int remote, uint32_t number, const PsRing *ring)
{
    PsMpiChannel *channel = g_new(PsMpiChannel, 1);
    *channel = (PsMpiChannel){
        .headers = headers,
        .remote = remote,
        .number = number,
        .ring = *ring,
        .sending = MPI_REQUEST_NULL,
        .receiving = MPI_REQUEST_NULL,
    };
    return channel;
}

void channel_free(PsMpiChannel *channel)
{
    ring_clear(&channel->ring);
    g_free(channel);
}

void channel_cut(PsMpiChannel *channel)
{
    channel->user_gone = channel->cut = true;
}

void channel_take_header(PsMpiChannel *channel, PsMpiHeader header)
{
    if (header.kind == HEADER_HANG_UP)
        channel->got_hang_up = true;
    else if (header.size > FRAME_CAPACITY || channel->n_announced - channel->n_begun == MAX_ANNOUNCED)
        channel_cut(channel);
    else
        channel->sizes[channel->n_announced++ % MAX_ANNOUNCED] = header.size;
}

static void send_header(PsMpiChannel *channel, PsHeaderKind kind, size_t size)
{
    headers_send(channel->headers, channel->remote, (PsMpiHeader){kind, channel->number, (uint32_t)size});
}

static bool begin_sending(PsMpiChannel *channel)
{
    if (channel->sending != MPI_REQUEST_NULL || channel->sent_hang_up || channel->cut)
        return false;
    struct iovec frame;
    PsError error;
    PsStatus status = ring_peek(&channel->ring, &frame, &error);
    if (status != PS_OK) {
        if (status != PS_PENDING)
            channel_cut(channel);
        return false;
    }
    send_header(channel, HEADER_FRAME, frame.iov_len);
    mpi_require((++channel->n_sent % MAX_ANNOUNCED ? MPI_Isend : MPI_Issend)(
        frame.iov_base, (int)frame.iov_len, MPI_BYTE, channel->remote, (int)channel->number,
        channel->headers->world, &channel->sending));
    return true;
}

static bool finish_sending(PsMpiChannel *channel)
{
    int done = false;
    if (channel->sending != MPI_REQUEST_NULL)
        mpi_require(MPI_Test(&channel->sending, &done, MPI_STATUS_IGNORE));
    if (done)
        ring_consume(&channel->ring);
    return done;
}

static bool begin_receiving(PsMpiChannel *channel)
{
    if (channel->receiving != MPI_REQUEST_NULL || channel->n_begun == channel->n_announced)
        return false;
    void *place = channel->user_gone ? NULL : ring_reserve(&channel->ring);
    if (!place && !channel->user_gone && !channel->remote_left)
        return false;
    channel->receiving_size = channel->sizes[channel->n_begun++ % MAX_ANNOUNCED];
    if (!place) {
        channel->user_gone = true;
        place = channel->discarded = g_malloc(channel->receiving_size);
    }
    mpi_require(MPI_Irecv(place, (int)channel->receiving_size, MPI_BYTE, channel->remote,
                          (int)channel->number, channel->headers->world, &channel->receiving));
    return true;
}

static bool finish_receiving(PsMpiChannel *channel)
{
    if (channel->receiving == MPI_REQUEST_NULL)
        return false;
    int done = false, size = 0;
    MPI_Status status;
    bool sound = MPI_Test(&channel->receiving, &done, &status) == MPI_SUCCESS;
    if (sound && !done)
        return false;
    channel->receiving = MPI_REQUEST_NULL;
    if (!sound || MPI_Get_count(&status, MPI_BYTE, &size) != MPI_SUCCESS ||
        (uint32_t)size != channel->receiving_size)
        channel_cut(channel);
    if (!channel->user_gone)
        ring_send(&channel->ring, channel->receiving_size);
    g_clear_pointer(&channel->discarded, g_free);
    return true;
}

static bool hang_up_if_due(PsMpiChannel *channel)
{
    if (channel->sent_hang_up)
        return false;
    if (!channel->cut && !channel->got_hang_up && (!channel->user_gone || ring_has_frame(&channel->ring)))
        return false;
    send_header(channel, HEADER_HANG_UP, 0);
    channel->sent_hang_up = true;
    return true;
}

bool channel_advance(PsMpiChannel *channel)
{
    bool moved = begin_sending(channel);
    moved |= finish_sending(channel);
    moved |= begin_receiving(channel);
    moved |= finish_receiving(channel);
    moved |= hang_up_if_due(channel);
    return moved;
}

bool channel_is_transferring(const PsMpiChannel *channel)
{
    return channel->sending != MPI_REQUEST_NULL || channel->receiving != MPI_REQUEST_NULL;
}

bool channel_is_over(const PsMpiChannel *channel)
{
    return channel->sent_hang_up && channel->got_hang_up && channel->n_begun == channel->n_announced &&
           !channel_is_transferring(channel);
}
