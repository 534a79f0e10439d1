/* A client's beginning and end, and how Python's threads enter the library and are called back out. */
#include "native.h"

static _Thread_local Visit *current;
_Thread_local Connection *pool_of;

double monotonic_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int parse_patience(PyObject *object, double *secondsp)
{
    *secondsp = object == Py_None ? INFINITY : PyFloat_AsDouble(object);
    if (!PyErr_Occurred() && !(*secondsp >= 0))
        fail(PS_INVALID, "a timeout is None or a number of seconds from 0, not %R", object);
    return !PyErr_Occurred();
}

int parse_timeout(PyObject *object, double *secondsp)
{
    if (!parse_patience(object, secondsp))
        return false;
    *secondsp = object == Py_None ? 0 : isinf(*secondsp) ? PS_FOREVER : fmax(*secondsp, 1e-9);
    return true;
}

/* The library asks this while a thread waits. */
static bool is_interrupted(void *userdata)
{
    Visit *visit = current;
    if (!visit)
        return false; /* one of the library's own */
    if (!visit->raised) {
        PyEval_RestoreThread(visit->thread);
        visit->raised = PyErr_CheckSignals() < 0;
        PyEval_SaveThread();
    }
    const Connection *connection = visit->connection;
    visit->late = monotonic_seconds() >= (visit->closes ? connection->close_by : visit->deadline);
    return visit->raised || visit->late || !(visit->closes || connection_is_usable(connection));
}

bool connection_is_usable(const Connection *connection)
{
    return !connection->closing || pool_of == connection;
}

bool connection_check(const Connection *connection)
{
    return connection_is_usable(connection) || fail(PS_MISUSE, "the client is closed");
}

static void enter(Visit *visit, Connection *connection, double timeout, bool closes)
{
    *visit = (Visit){connection, current,
                     .deadline = isinf(timeout) ? timeout : monotonic_seconds() + timeout, .closes = closes};
    connection->n_visits += pool_of != connection; /* ps_close() waits for those itself */
    current = visit;
    visit->thread = PyEval_SaveThread();
}

bool visit_begin(Visit *visit, Connection *connection, double timeout)
{
    if (!connection_check(connection))
        return false;
    enter(visit, connection, timeout, false);
    return true;
}

bool visit_end(Visit *visit, PsStatus status)
{
    PyEval_RestoreThread(visit->thread);
    current = visit->outer;
    visit->connection->n_visits -= pool_of != visit->connection;
    if (visit->raised)
        return false;
    if (status == PS_OK)
        return true;
    if (visit->late && !visit->closes)
        return fail(PS_PENDING, "calls are still outstanding");
    if (status == PS_CANCELLED && !visit->closes && !connection_check(visit->connection))
        return false;
    return fail(status, "%s", ps_error_message());
}

PyObject *connection_open(PyObject *module, PyObject *dict)
{
    PsOptions options = PS_OPTIONS_INIT;
    if (!struct_fill(&options, options_fields, dict))
        return NULL;
    options.interrupted = is_interrupted;
    OWNED PyObject *object = PyType_GenericAlloc(connection_type, 0);
    Connection *self = (Connection *)object;
    if (!self || !(self->handlers = PyList_New(0)))
        return NULL;
    self->pid = getpid();
    self->close_by = INFINITY;
    return VISIT(self, ps_connect(&options, &self->client)) ? Py_NewRef(object) : NULL;
}

/* Sweeping may run any code, which must not find an exception under way. */
static PyObject *sweep_and_return(Connection *self, bool succeeded)
{
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    futures_sweep(self);
    if (!self->client)
        Py_CLEAR(self->handlers);
    PyErr_Restore(type, value, traceback);
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

PyObject *connection_wait(Connection *self, PyObject *arguments)
{
    double timeout = 0;
    if (!PyArg_ParseTuple(arguments, "O&", parse_patience, &timeout))
        return NULL;
    return sweep_and_return(self, VISIT_FOR(self, timeout, ps_wait(self->client)));
}

static void pause_briefly(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    usleep(1000);
    PyEval_RestoreThread(thread);
}

bool connection_pause(void)
{
    pause_briefly();
    return PyErr_CheckSignals() == 0;
}

/* Sends the other threads out, and frees the client. */
static bool shut(Connection *self)
{
    self->closing = true;
    while (self->n_visits)
        pause_briefly();
    Visit visit;
    enter(&visit, self, INFINITY, true);
    bool succeeded = visit_end(&visit, ps_close(self->client));
    self->client = NULL;
    return succeeded;
}

static bool may_close(const Connection *self)
{
    if (pool_of == self)
        return fail(PS_MISUSE, "close() in a callback would wait for that callback");
    for (const Visit *visit = current; visit; visit = visit->outer)
        if (visit->connection == self)
            return fail(PS_MISUSE, "close() in a signal handler would wait for the call that it interrupts; "
                                   "raise an exception there instead");
    return true;
}

PyObject *connection_close(Connection *self, PyObject *arguments)
{
    double timeout = 0;
    if (!PyArg_ParseTuple(arguments, "O&", parse_patience, &timeout))
        return NULL;
    if (self->pid != getpid())
        Py_RETURN_NONE; /* it is the parent's */
    if (!may_close(self))
        return NULL;

    self->close_by = fmin(self->close_by, monotonic_seconds() + timeout);
    bool succeeded = self->closing || shut(self);
    while (self->client) /* another thread is at it */
        if (!connection_pause())
            return NULL;
    return sweep_and_return(self, succeeded);
}

void connection_run_unvisited(void (*function)(void *object), void *object)
{
    PyThreadState *thread = PyEval_SaveThread();
    Visit *outer = current;
    current = NULL;
    function(object);
    current = outer;
    PyEval_RestoreThread(thread);
}

static void close_client(void *client)
{
    ps_close(client);
}

/* Every call holds its connection, so none is left. The client is open only if a signal handler raised as
 * connect() returned. */
void connection_free(Connection *self)
{
    if (self->client && self->pid == getpid())
        connection_run_unvisited(close_client, self->client);
    Py_XDECREF(self->handlers);
    object_free(self);
}
