#include "mpi/headers.h"

typedef struct {
    GList node;
    PsMpiHeader header;
    MPI_Request request;
} PsOutgoing;

void mpi_require(int code)
{
    if (code != MPI_SUCCESS)
        MPI_Abort(MPI_COMM_WORLD, code);
}

static void expect(PsMpiHeaders *headers)
{
    mpi_require(MPI_Irecv(&headers->incoming, sizeof headers->incoming, MPI_BYTE, MPI_ANY_SOURCE, HEADER_TAG,
                          headers->world, &headers->receiving));
}

void headers_init(PsMpiHeaders *headers, MPI_Comm world)
{
    *headers = (PsMpiHeaders){world};
    expect(headers);
}

void headers_close(PsMpiHeaders *headers)
{
    MPI_Cancel(&headers->receiving);
    MPI_Wait(&headers->receiving, MPI_STATUS_IGNORE);
}

void headers_send(PsMpiHeaders *headers, int remote, PsMpiHeader header)
{
    PsOutgoing *outgoing = g_new(PsOutgoing, 1);
    outgoing->header = header;
    queue_append(&headers->sending, &outgoing->node, outgoing);
    mpi_require(MPI_Isend(&outgoing->header, sizeof header, MPI_BYTE, remote, HEADER_TAG, headers->world,
                          &outgoing->request));
}

bool headers_flush(PsMpiHeaders *headers)
{
    QUEUE_EACH (node, &headers->sending) {
        PsOutgoing *outgoing = node->data;
        int done = false;
        mpi_require(MPI_Test(&outgoing->request, &done, MPI_STATUS_IGNORE));
        if (done) {
            queue_unlink(&headers->sending, node);
            g_free(outgoing);
        }
    }
    return !headers->sending.length;
}

bool headers_receive(PsMpiHeaders *headers, int *remotep, PsMpiHeader *header)
{
    int done = false, size = 0;
    MPI_Status status = {0};
    bool sound = MPI_Test(&headers->receiving, &done, &status) == MPI_SUCCESS;
    if (sound && !done)
        return false;
    sound = sound && MPI_Get_count(&status, MPI_BYTE, &size) == MPI_SUCCESS && size == sizeof *header;
    *header = sound ? headers->incoming : (PsMpiHeader){0};
    *remotep = status.MPI_SOURCE;
    expect(headers);
    return true;
}
