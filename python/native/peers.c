/* What trainers do with each other, but for handlers. A call's last argument is future_new()'s `how`. */
#include "native.h"

static PyObject *name(Connection *self, PyObject *unused)
{
    return connection_check(self) ? PyUnicode_FromFormat("%s", ps_name(self->client)) : NULL;
}

static PyObject *named(Connection *self, PyObject *arguments)
{
    const char *text = NULL;
    int peer = 0;
    if (!PyArg_ParseTuple(arguments, "s", &text) ||
        !VISIT(self, (peer = ps_named(self->client, text), PS_OK)))
        return NULL;
    return PyLong_FromLong(peer);
}

static PyObject *describe(const PsPeerInfo *info)
{
    return Py_BuildValue("iiN", info->rank, (int)info->state, PyUnicode_FromFormat("%s", info->name));
}

static PyObject *peers(Connection *self, PyObject *unused)
{
    PsPeerInfo **found = NULL;
    PyObject *list = VISIT(self, ps_peers(self->client, &found)) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && found[i]; i++) {
        OWNED PyObject *peer = describe(found[i]);
        if (!peer || PyList_Append(list, peer) < 0)
            Py_CLEAR(list);
    }
    ps_peers_free(found);
    return list;
}

static PyObject *find_peer(Connection *self, PyObject *arguments)
{
    int peer = 0;
    PsPeerInfo found = PS_PEER_INFO_INIT;
    if (!PyArg_ParseTuple(arguments, "i", &peer) || !VISIT(self, ps_find_peer(self->client, peer, &found)))
        return NULL;
    return describe(&found);
}

static PyObject *wait_for_peers(Connection *self, PyObject *timeout)
{
    double seconds = 0;
    return none_if(parse_timeout(timeout, &seconds) && VISIT(self, ps_wait_for_peers(self->client, seconds)));
}

static PyObject *join(Connection *self, PyObject *timeout)
{
    double seconds = 0;
    return none_if(parse_timeout(timeout, &seconds) && VISIT(self, ps_join(self->client, seconds)));
}

static PyObject *peer_stats(Connection *self, PyObject *arguments)
{
    int rank = 0;
    PsPeerStats found = PS_PEER_STATS_INIT;
    if (!PyArg_ParseTuple(arguments, "i", &rank) || !VISIT(self, ps_peer_stats(self->client, rank, &found)))
        return NULL;
    return struct_to_dict(&found, peer_stats_fields);
}

static PyObject *put(Connection *self, PyObject *arguments)
{
    const char *key = NULL;
    long long step = 0;
    PyObject *contents = NULL, *how = NULL;
    if (!PyArg_ParseTuple(arguments, "sLOO", &key, &step, &contents, &how))
        return NULL;
    PREPARE(self, how);
    if (!outgoing_init(&call->outgoing, contents))
        return NULL;
    const PsParcel *parcel = &call->outgoing.parcel;
    return MAKE(ps_put(self->client, key, step, parcel->n_tensors ? parcel->tensors[0] : NULL, &options));
}

static PyObject *take(Connection *self, PyObject *arguments)
{
    const char *key = NULL;
    long long step = 0;
    PyObject *how = NULL;
    if (!PyArg_ParseTuple(arguments, "sLO", &key, &step, &how))
        return NULL;
    PREPARE(self, how);
    return MAKE(ps_take(self->client, key, step, &call->parcel, &options));
}

static PyObject *abort_step(Connection *self, PyObject *arguments)
{
    long long step = 0;
    const char *reason = NULL;
    PyObject *how = NULL;
    if (!PyArg_ParseTuple(arguments, "LsO", &step, &reason, &how))
        return NULL;
    PREPARE(self, how);
    return MAKE(ps_abort_step(self->client, step, reason, &options));
}

static PyObject *post(Connection *self, PyObject *arguments)
{
    int peer = 0;
    PyObject *contents = NULL, *how = NULL;
    if (!PyArg_ParseTuple(arguments, "iOO", &peer, &contents, &how))
        return NULL;
    PREPARE(self, how);
    if (!outgoing_init(&call->outgoing, contents))
        return NULL;
    return MAKE(ps_post(self->client, peer, &call->outgoing.parcel, &options));
}

static PyObject *receive(Connection *self, PyObject *how)
{
    PREPARE(self, how);
    return MAKE(ps_receive(self->client, &call->parcel, &options));
}

static PyObject *call_peer(Connection *self, PyObject *arguments)
{
    int peer = 0;
    const char *handler = NULL;
    PyObject *contents = NULL, *how = NULL;
    if (!PyArg_ParseTuple(arguments, "isOO", &peer, &handler, &contents, &how))
        return NULL;
    PREPARE(self, how);
    if (!outgoing_init(&call->outgoing, contents))
        return NULL;
    return MAKE(ps_call(self->client, peer, handler, &call->outgoing.parcel, &call->parcel, &options));
}

/* `number` is how to combine, or the root. */
static PyObject *collect(Connection *self, PyObject *arguments, bool reduces)
{
    PyObject *given = NULL, *how = NULL;
    PsDtype dtype = PS_FLOAT32;
    int number = 0;
    if (!PyArg_ParseTuple(arguments, "OiiO", &given, &dtype, &number, &how))
        return NULL;
    PREPARE(self, how);
    Buffer *values = &call->values;
    if (!buffer_init(values, given, "the values", dtype, ANY_COUNT, true))
        return NULL;
    call->result = Py_NewRef(given);
    return MAKE(
        reduces ? ps_all_reduce(self->client, values->data, values->count, dtype, (PsCombine)number, &options)
                : ps_broadcast(self->client, values->data, values->count, dtype, number, &options));
}

static PyObject *all_reduce(Connection *self, PyObject *arguments)
{
    return collect(self, arguments, true);
}

static PyObject *broadcast(Connection *self, PyObject *arguments)
{
    return collect(self, arguments, false);
}

PyMethodDef peer_methods[] = {
    {"name", METHOD(name), METH_NOARGS},
    {"named", METHOD(named), METH_VARARGS},
    {"peers", METHOD(peers), METH_NOARGS},
    {"find_peer", METHOD(find_peer), METH_VARARGS},
    {"wait_for_peers", METHOD(wait_for_peers), METH_O},
    {"join", METHOD(join), METH_O},
    {"peer_stats", METHOD(peer_stats), METH_VARARGS},
    {"put", METHOD(put), METH_VARARGS},
    {"take", METHOD(take), METH_VARARGS},
    {"abort_step", METHOD(abort_step), METH_VARARGS},
    {"post", METHOD(post), METH_VARARGS},
    {"receive", METHOD(receive), METH_O},
    {"call", METHOD(call_peer), METH_VARARGS},
    {"all_reduce", METHOD(all_reduce), METH_VARARGS},
    {"broadcast", METHOD(broadcast), METH_VARARGS},
    {NULL},
};
