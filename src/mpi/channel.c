#include "mpi/channel.h"

#include "common/wire/frame.h"

PsMpiChannel *channel_new(PsPost *post, int peer, uint32_t number, const PsRing *ring)
{
    PsMpiChannel *channel = g_new(PsMpiChannel, 1);
    *channel = (PsMpiChannel){
        .post = post,
        .peer = peer,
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

void channel_hear(PsMpiChannel *channel, PsMpiHeader header)
{
    if (header.kind == HEADER_HANG_UP)
        channel->heard_bye = true;
    else if (header.size > FRAME_CAPACITY || channel->n_announced - channel->n_begun == CHANNEL_WINDOW)
        channel_cut(channel);
    else
        channel->sizes[channel->n_announced++ % CHANNEL_WINDOW] = header.size;
}

static void say(PsMpiChannel *channel, PsHeaderKind kind, size_t size)
{
    post_send(channel->post, channel->peer, (PsMpiHeader){kind, channel->number, (uint32_t)size});
}

static bool begin_sending(PsMpiChannel *channel)
{
    if (channel->sending != MPI_REQUEST_NULL || channel->said_bye || channel->cut)
        return false;
    struct iovec frame;
    PsError error;
    PsStatus status = ring_peek(&channel->ring, &frame, &error);
    if (status != PS_OK) {
        if (status != PS_PENDING)
            channel_cut(channel);
        return false;
    }
    say(channel, HEADER_FRAME, frame.iov_len);
    post_require((++channel->n_sent % CHANNEL_WINDOW ? MPI_Isend : MPI_Issend)(
        frame.iov_base, (int)frame.iov_len, MPI_BYTE, channel->peer, (int)channel->number,
        channel->post->world, &channel->sending));
    return true;
}

static bool finish_sending(PsMpiChannel *channel)
{
    int done = false;
    if (channel->sending != MPI_REQUEST_NULL)
        post_require(MPI_Test(&channel->sending, &done, MPI_STATUS_IGNORE));
    if (done)
        ring_consume(&channel->ring);
    return done;
}

static bool begin_receiving(PsMpiChannel *channel)
{
    if (channel->receiving != MPI_REQUEST_NULL || channel->n_begun == channel->n_announced)
        return false;
    void *place = channel->user_gone ? NULL : ring_reserve(&channel->ring);
    if (!place && !channel->user_gone && !channel->peer_left)
        return false;
    channel->receiving_size = channel->sizes[channel->n_begun++ % CHANNEL_WINDOW];
    if (!place) {
        channel->user_gone = true;
        place = channel->bin = g_malloc(channel->receiving_size);
    }
    post_require(MPI_Irecv(place, (int)channel->receiving_size, MPI_BYTE, channel->peer, (int)channel->number,
                           channel->post->world, &channel->receiving));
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
    g_clear_pointer(&channel->bin, g_free);
    return true;
}

static bool hang_up_if_due(PsMpiChannel *channel)
{
    if (channel->said_bye)
        return false;
    if (!channel->cut && !channel->heard_bye && (!channel->user_gone || ring_has_frame(&channel->ring)))
        return false;
    say(channel, HEADER_HANG_UP, 0);
    channel->said_bye = true;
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
    return channel->said_bye && channel->heard_bye && channel->n_begun == channel->n_announced &&
           !channel_is_transferring(channel);
}
