/* The connection holds every call until the library is done with it, whatever the user drops. Being told of
 * that would cost a thread's hand-over for each call, so it looks: after a wait, and when new calls and their
 * buffers outweigh the cost of looking. */
#include "native.h"

#define CALL_SIZE 1024       /* what a call counts for, beside its buffers */
#define SWEEP_SIZE (1 << 20) /* less is not worth a look */

static _Thread_local Future *calling_back; /* the call whose callback this thread runs */

static void note_outcome(Future *self, PsStatus status, const char *message)
{
    if (self->status != PS_PENDING)
        return;
    self->status = status;
    if (status != PS_OK)
        self->message = PyUnicode_FromFormat("%s", message);
}

static void run_callback(PsStatus status, const char *message, void *object)
{
    Future *self = object;
    PyGILState_STATE state = PyGILState_Ensure();
    note_outcome(self, status, message);
    calling_back = self;
    pool_of = self->connection;
    PyObject *returned = PyObject_CallFunctionObjArgs(self->callback, self, NULL);
    if (!returned)
        PyErr_WriteUnraisable(self->callback);
    Py_XDECREF(returned);
    Py_CLEAR(self->callback);
    calling_back = NULL;
    PyGILState_Release(state);
}

Future *future_new(Connection *connection, PyObject *how, PsCallOptions *options)
{
    PyObject *callback = NULL;
    int detached = 0;
    if (connection->held_size > connection->sweep_at)
        futures_sweep(connection);
    if (!PyArg_ParseTuple(how, "O&Op", parse_timeout, &options->timeout, &callback, &detached))
        return NULL;
    if (callback != Py_None && !PyCallable_Check(callback))
        return (Future *)PyErr_Format(PyExc_TypeError, "callback must be callable, not %R", callback);
    Future *self = (Future *)PyType_GenericAlloc(future_type, 0);
    if (!self)
        return NULL;
    self->connection = (Connection *)Py_NewRef((PyObject *)connection);
    self->status = PS_PENDING;
    options->detached = detached;
    if (callback != Py_None) {
        self->callback = Py_NewRef(callback);
        options->callback = run_callback;
        options->userdata = self;
    }
    return self;
}

static size_t size_of(const Future *self)
{
    size_t size = CALL_SIZE + self->values.size + self->found.size + self->outgoing.size;
    for (size_t i = 0; i < self->n_outputs; i++)
        size += self->outputs[i].size;
    return size;
}

void future_hold(Future *self, PsFuture *future)
{
    Connection *connection = self->connection;
    self->future = future;
    self->next = connection->held;
    connection->held = (Future *)Py_NewRef((PyObject *)self);
    connection->held_size += size_of(self);
}

PyObject *future_start(Future *self, Visit *visit, PsStatus status, PsFuture *const *futurep)
{
    bool succeeded = visit_end(visit, status);
    if (status == PS_OK)
        future_hold(self, *futurep);
    return succeeded ? Py_NewRef((PyObject *)self) : NULL;
}

static void release_buffers(Future *self)
{
    buffer_clear(&self->values);
    buffer_clear(&self->found);
    outgoing_clear(&self->outgoing);
    while (self->n_outputs)
        buffer_clear(&self->outputs[--self->n_outputs]);
    PyMem_Free(self->outputs);
    self->outputs = NULL;
}

void futures_sweep(Connection *connection)
{
    Future *done = NULL;
    size_t n_left = 0;
    for (Future **link = &connection->held, *self; (self = *link);) {
        if (!ps_future_done(self->future)) {
            link = &self->next;
            n_left++;
            continue;
        }
        *link = self->next;
        self->next = done;
        done = self;
        connection->held_size -= size_of(self);
    }
    connection->sweep_at = connection->held_size + n_left * CALL_SIZE + SWEEP_SIZE;
    /* Only now, since this may run any code. */
    for (Future *self; (self = done);) {
        done = self->next;
        release_buffers(self);
        Py_DECREF(self);
    }
}

/* Returns false if a signal handler raised. */
static bool await(Future *self, double timeout)
{
    Connection *connection = self->connection;
    double deadline = monotonic_seconds() + timeout;
    Visit visit;
    if (!ps_future_done(self->future) && connection_is_usable(connection)) {
        visit_begin(&visit, connection, INFINITY);
        PsStatus status = ps_future_wait(self->future, isinf(timeout) ? PS_FOREVER : timeout);
        if (!visit_end(&visit, PS_OK))
            return false;
        if (status == PS_MISUSE) /* after fork() */
            note_outcome(self, status, ps_error_message());
    }
    /* Closing gives every call an outcome. */
    while (!ps_future_done(self->future) && !connection_is_usable(connection) &&
           connection->pid == getpid() && monotonic_seconds() < deadline)
        if (!connection_pause())
            return false;
    if (ps_future_done(self->future)) {
        PsStatus status = ps_future_wait(self->future, 0);
        note_outcome(self, status, ps_error_message());
    }
    return true;
}

bool future_succeed(Future *self)
{
    if (!await(self, INFINITY))
        return false;
    if (self->status == PS_PENDING) /* in a child of fork(), of a parent that was closing the client */
        return connection_check(self->connection);
    return self->status == PS_OK || fail(self->status, "%S", self->message);
}

/* Returns false, with an exception, if there is no outcome. */
static bool settle(Future *self, PyObject *arguments, PyObject *keywords)
{
    double timeout = INFINITY;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O&", (char *[]){"timeout", NULL}, parse_patience,
                                     &timeout))
        return false;
    /* A callback may run before the function that makes its call has returned. */
    if (self->future && calling_back != self && !await(self, timeout))
        return false;
    return self->status != PS_PENDING || fail(PS_PENDING, "the call is still outstanding");
}

static PyObject *exception_of(const Future *self)
{
    return self->status == PS_OK ? Py_NewRef(Py_None) : exception_new(self->status, self->message);
}

static PyObject *future_exception(Future *self, PyObject *arguments, PyObject *keywords)
{
    return settle(self, arguments, keywords) ? exception_of(self) : NULL;
}

static PyObject *future_result(Future *self, PyObject *arguments, PyObject *keywords)
{
    if (!settle(self, arguments, keywords))
        return NULL;
    if (self->status != PS_OK)
        return fail(self->status, "%S", self->message);
    if (self->parcel && !self->result) {
        PyObject *parcel = parcel_wrap(self->parcel);
        if (!parcel)
            return NULL;
        Py_XDECREF(self->result); /* another thread's, meanwhile */
        self->result = parcel;
    }
    return Py_NewRef(self->result ?: Py_None);
}

static PyObject *future_done(Future *self, PyObject *unused)
{
    if (self->status == PS_PENDING && !await(self, 0))
        return NULL;
    return PyBool_FromLong(self->status != PS_PENDING);
}

static PyObject *future_cancel(Future *self, PyObject *unused)
{
    if (self->status == PS_PENDING && connection_is_usable(self->connection) &&
        !VISIT(self->connection, (ps_future_cancel(self->future), PS_OK)))
        return NULL;
    Py_RETURN_NONE;
}

static void future_free(Future *self)
{
    ps_future_free(self->future);
    release_buffers(self);
    ps_parcel_free(self->parcel);
    Py_XDECREF(self->callback);
    Py_XDECREF(self->result);
    Py_XDECREF(self->message);
    Py_DECREF(self->connection);
    object_free(self);
}

static PyMethodDef methods[] = {
    {"result", METHOD(future_result), METH_VARARGS | METH_KEYWORDS,
     "result($self, /, timeout=None)\n--\n\nWaits, and returns a read's buffer or raises the call's "
     "failure."},
    {"exception", METHOD(future_exception), METH_VARARGS | METH_KEYWORDS,
     "exception($self, /, timeout=None)\n--\n\nWaits, and returns the call's failure or None."},
    {"done", METHOD(future_done), METH_NOARGS, "Whether the call has an outcome."},
    {"cancel", METHOD(future_cancel), METH_NOARGS,
     "Ends the call with CancelledError, unless it has an outcome."},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS},
    {NULL},
};

PyType_Spec future_spec = {"psclient.Future", sizeof(Future), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                           (PyType_Slot[]){{Py_tp_dealloc, future_free},
                                           {Py_tp_methods, methods},
                                           {Py_tp_doc, "The outcome of a call. Dropping it cancels nothing."},
                                           {0}}};
