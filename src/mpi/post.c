#include "mpi/post.h"

typedef struct {
    GList node;
    PsMpiHeader header;
    MPI_Request request;
} PsLetter;

void post_require(int code)
{
    if (code != MPI_SUCCESS)
        MPI_Abort(MPI_COMM_WORLD, code);
}

static void expect(PsPost *post)
{
    post_require(MPI_Irecv(&post->incoming, sizeof post->incoming, MPI_BYTE, MPI_ANY_SOURCE, HEADER_TAG,
                           post->world, &post->receiving));
}

void post_init(PsPost *post, MPI_Comm world)
{
    *post = (PsPost){world};
    expect(post);
}

void post_close(PsPost *post)
{
    MPI_Cancel(&post->receiving);
    MPI_Wait(&post->receiving, MPI_STATUS_IGNORE);
}

void post_send(PsPost *post, int peer, PsMpiHeader header)
{
    PsLetter *letter = g_new(PsLetter, 1);
    letter->header = header;
    queue_append(&post->letters, &letter->node, letter);
    post_require(
        MPI_Isend(&letter->header, sizeof header, MPI_BYTE, peer, HEADER_TAG, post->world, &letter->request));
}

bool post_flush(PsPost *post)
{
    QUEUE_EACH (node, &post->letters) {
        PsLetter *letter = node->data;
        int done = false;
        post_require(MPI_Test(&letter->request, &done, MPI_STATUS_IGNORE));
        if (done) {
            queue_unlink(&post->letters, node);
            g_free(letter);
        }
    }
    return !post->letters.length;
}

bool post_receive(PsPost *post, int *peerp, PsMpiHeader *header)
{
    int done = false, size = 0;
    MPI_Status status = {0};
    bool sound = MPI_Test(&post->receiving, &done, &status) == MPI_SUCCESS;
    if (sound && !done)
        return false;
    sound = sound && MPI_Get_count(&status, MPI_BYTE, &size) == MPI_SUCCESS && size == sizeof *header;
    *header = sound ? post->incoming : (PsMpiHeader){0};
    *peerp = status.MPI_SOURCE;
    expect(post);
    return true;
}
