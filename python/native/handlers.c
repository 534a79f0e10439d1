/* Python functions as handlers of messages and calls. The library's userdata is a tuple of the connection and
 * the function. A request is a capsule, which is renamed once it is answered. */
#include "native.h"

static const char request_tag[] = "PsRequest";

/* A message has no request. */
static void run_handler(PsRequest *request, const PsParcel *arrived, void *registration)
{
    PyGILState_STATE state = PyGILState_Ensure();
    pool_of = (Connection *)PyTuple_GetItem(registration, 0);
    PyObject *function = PyTuple_GetItem(registration, 1), *parcel = parcel_wrap(arrived);
    PyObject *handle = parcel && request ? PyCapsule_New(request, request_tag, NULL) : NULL;
    bool ready = request ? handle : parcel;
    PyObject *returned = ready ? PyObject_CallFunctionObjArgs(function, parcel, handle, NULL) : NULL;
    if (!returned)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(returned);
    Py_XDECREF(handle);
    Py_XDECREF(parcel);
    PyGILState_Release(state);
    if (request && !ready)
        ps_refuse(request, "Python could not take its arguments");
}

static void run_message_handler(const PsParcel *message, void *registration)
{
    run_handler(NULL, message, registration);
}

/* `name` is NULL for the handler of messages. */
static PyObject *set_handler(Connection *self, const char *name, PyObject *function)
{
    bool sets = function != Py_None;
    OWNED PyObject *registration = PyTuple_Pack(2, self, function);
    if (!registration || !connection_check(self) || (sets && PyList_Append(self->handlers, registration) < 0))
        return NULL;
    return none_if(
        VISIT(self, name ? ps_on_call(self->client, name, sets ? run_handler : NULL, registration)
                         : ps_on_message(self->client, sets ? run_message_handler : NULL, registration)));
}

static PyObject *on_message(Connection *self, PyObject *function)
{
    return set_handler(self, NULL, function);
}

static PyObject *on_call(Connection *self, PyObject *arguments)
{
    const char *name = NULL;
    PyObject *function = NULL;
    return PyArg_ParseTuple(arguments, "sO", &name, &function) ? set_handler(self, name, function) : NULL;
}

/* Returns False if the request was ended before. */
static PyObject *respond(Connection *self, PyObject *capsule, const PsParcel *results, const char *reason)
{
    if (!PyCapsule_IsValid(capsule, request_tag))
        Py_RETURN_FALSE;
    PsRequest *request = PyCapsule_GetPointer(capsule, request_tag);
    PyCapsule_SetName(capsule, NULL);
    return VISIT(self, results ? ps_answer(request, results) : ps_refuse(request, reason))
               ? Py_NewRef(Py_True)
               : NULL;
}

static PyObject *answer(Connection *self, PyObject *arguments)
{
    PyObject *capsule = NULL, *contents = NULL;
    __attribute__((cleanup(outgoing_clear))) Outgoing results = {0};
    if (!PyArg_ParseTuple(arguments, "OO", &capsule, &contents) || !outgoing_init(&results, contents))
        return NULL;
    return respond(self, capsule, &results.parcel, NULL);
}

static PyObject *refuse(Connection *self, PyObject *arguments)
{
    PyObject *capsule = NULL;
    const char *reason = NULL;
    return PyArg_ParseTuple(arguments, "Os", &capsule, &reason) ? respond(self, capsule, NULL, reason) : NULL;
}

PyMethodDef handler_methods[] = {
    {"on_message", METHOD(on_message), METH_O},
    {"on_call", METHOD(on_call), METH_VARARGS},
    {"answer", METHOD(answer), METH_VARARGS},
    {"refuse", METHOD(refuse), METH_VARARGS},
    {NULL},
};
