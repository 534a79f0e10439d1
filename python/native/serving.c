/* Pins, reads of several variables, and feeds. */
#include "native.h"

static PyObject *pin(Connection *self, PyObject *unused)
{
    PsVersion version = PS_VERSION_INIT;
    PsStatus status = PS_PENDING;
    if (VISIT(self, status = ps_pin(self->client, &version)))
        return struct_to_dict(&version, version_fields);
    if (status == PS_OK) /* a signal handler has raised */
        ps_unpin(self->client);
    return NULL;
}

static PyObject *unpin(Connection *self, PyObject *unused)
{
    return none_if(VISIT(self, ps_unpin(self->client)));
}

/* ---- Reading several variables ---- */

/* What one read needs only until its call is made. */
typedef struct {
    PsBags bags;
    Buffer ids, offsets, weights;
} ReadInputs;

static bool parse_bags(ReadInputs *inputs, PyObject *offsets, PyObject *weights)
{
    if (!buffer_init(&inputs->offsets, offsets, "offsets", PS_INT64, ANY_COUNT, false) ||
        (weights != Py_None &&
         !buffer_init(&inputs->weights, weights, "weights", PS_FLOAT32, inputs->ids.count, false)))
        return false;
    inputs->bags.ids = inputs->ids.data;
    inputs->bags.n_ids = inputs->ids.count;
    inputs->bags.offsets = inputs->offsets.data;
    inputs->bags.n_bags = inputs->offsets.count;
    inputs->bags.weights = inputs->weights.data;
    return true;
}

/* `outputs` has two buffers, for the values and for what is found. */
static bool parse_read(PyObject *tuple, PsRead *read, ReadInputs *inputs, Buffer *outputs)
{
    PyObject *out = NULL, *ids = NULL, *offsets = NULL, *weights = NULL, *found = NULL;
    int zeros = 0;
    *read = (PsRead)PS_READ_INIT;
    inputs->bags = (PsBags)PS_BAGS_INIT;
    if (!PyArg_ParseTuple(tuple, "O&OOOOiOp", parse_variable, &read->variable, &out, &ids, &offsets, &weights,
                          &inputs->bags.pooling, &found, &zeros) ||
        (ids != Py_None && !buffer_init(&inputs->ids, ids, "ids", PS_INT64, ANY_COUNT, false)) ||
        (offsets != Py_None && !parse_bags(inputs, offsets, weights)))
        return false;
    const PsInfo *info = ps_info(read->variable);
    size_t n_rows = offsets != Py_None ? inputs->offsets.count : inputs->ids.count;
    if (!buffer_init(&outputs[0], out, "out", info->dtype, info->width ? n_rows * info->width : ANY_COUNT,
                     true) ||
        (found != Py_None && !buffer_init(&outputs[1], found, "found", PS_BOOL, inputs->ids.count, true)))
        return false;
    read->values = outputs[0].data;
    read->count = info->width ? inputs->ids.count : outputs[0].count;
    read->ids = inputs->ids.data;
    read->bags = offsets != Py_None ? &inputs->bags : NULL;
    read->found = outputs[1].data;
    read->zeros = zeros;
    return true;
}

static PyObject *read_many(Connection *self, PyObject *arguments)
{
    PyObject *given = NULL, *result = NULL, *how = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &given, &result, &how))
        return NULL;
    PREPARE(self, how);
    size_t count = (size_t)PyTuple_Size(given), n_parsed = 0;
    call->result = Py_NewRef(result);
    call->outputs = PyMem_Calloc(2 * count + 1, sizeof(Buffer));
    call->n_outputs = call->outputs ? 2 * count : 0;
    PsRead *reads = PyMem_Calloc(count + 1, sizeof *reads);
    ReadInputs *inputs = PyMem_Calloc(count + 1, sizeof *inputs);
    bool has_memory = call->outputs && reads && inputs;
    if (!has_memory)
        PyErr_NoMemory();
    while (has_memory && n_parsed < count &&
           parse_read(PyTuple_GetItem(given, (Py_ssize_t)n_parsed), &reads[n_parsed], &inputs[n_parsed],
                      &call->outputs[2 * n_parsed]))
        n_parsed++;
    PyObject *made =
        has_memory && n_parsed == count ? MAKE(ps_read_many(self->client, reads, count, &options)) : NULL;
    for (size_t i = 0; inputs && i < count; i++) {
        buffer_clear(&inputs[i].ids);
        buffer_clear(&inputs[i].offsets);
        buffer_clear(&inputs[i].weights);
    }
    PyMem_Free(reads);
    PyMem_Free(inputs);
    return made;
}

/* ---- Feeds. psclient.Feed sees to it that one thread at a time has one. ---- */

#define FEED "psclient.feed"

static void free_feed(void *feed)
{
    ps_feed_close(feed);
}

static void close_feed(PyObject *capsule)
{
    connection_run_unvisited(free_feed, PyCapsule_GetPointer(capsule, FEED));
}

static PyObject *follow(Connection *self, PyObject *arguments)
{
    PsFollowOptions following = PS_FOLLOW_OPTIONS_INIT;
    PsFeed *feed = NULL;
    if (!PyArg_ParseTuple(arguments, "dii", &following.every, &following.share, &following.shares))
        return NULL;
    bool succeeded = VISIT(self, ps_follow(self->client, &following, &feed));
    OWNED PyObject *capsule = feed ? PyCapsule_New(feed, FEED, close_feed) : NULL;
    return succeeded ? Py_XNewRef(capsule) : NULL;
}

/* None for NULL. */
static PyObject *copy_of(const void *bytes, size_t size)
{
    return bytes ? PyByteArray_FromStringAndSize(bytes, (Py_ssize_t)size) : Py_NewRef(Py_None);
}

/* A change that a signal handler's exception would lose waits in `kept`, a list. */
static PyObject *feed_next(Connection *self, PyObject *arguments)
{
    PyObject *capsule = NULL, *kept = NULL;
    double timeout = 0;
    if (!PyArg_ParseTuple(arguments, "OO&O!", &capsule, parse_timeout, &timeout, &PyList_Type, &kept))
        return NULL;
    PsFeed *feed = PyCapsule_GetPointer(capsule, FEED);
    const PsChange *change = NULL;
    bool succeeded = feed && VISIT(self, ps_feed_next(feed, timeout, &change));
    if (!change)
        return NULL;
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    size_t ids_size = change->n_ids * sizeof(int64_t);
    OWNED PyObject *fields = Py_BuildValue(
        "iNsNNNnNN", change->kind, change->variable ? info_to_dict(change->variable) : Py_NewRef(Py_None),
        change->reason,
        change->version ? struct_to_dict(change->version, version_fields) : Py_NewRef(Py_None),
        copy_of(change->ids, ids_size),
        copy_of(change->values, change->variable ? change->count * dtype_size(change->variable->dtype) : 0),
        change->offset, copy_of(change->steps_left, ids_size), copy_of(change->seconds_left, ids_size));
    bool is_kept = fields && PyList_Append(kept, fields) == 0;
    if (!succeeded)
        PyErr_Restore(type, value, traceback);
    return none_if(succeeded && is_kept);
}

PyMethodDef serving_methods[] = {
    {"pin", METHOD(pin), METH_NOARGS},
    {"unpin", METHOD(unpin), METH_NOARGS},
    {"read_many", METHOD(read_many), METH_VARARGS},
    {"follow", METHOD(follow), METH_VARARGS},
    {"feed_next", METHOD(feed_next), METH_VARARGS},
    {NULL},
};
