/* psclient._native: psclient.h as Python objects, through the limited API. The package's Python files give it
 * names, defaults and types. The GIL guards every field, unless that is atomic. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "psclient.h"

static inline void release_object(PyObject **objectp)
{
    Py_XDECREF(*objectp);
}

static inline PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* For a reference that ends with its scope. */
#define OWNED __attribute__((cleanup(release_object)))
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- module.c ---- */

extern PyTypeObject *connection_type, *future_type, *memory_type;

/* Raises the status's exception, and returns NULL. The format is PyUnicode_FromFormat()'s. */
PyObject *fail(PsStatus status, const char *format, ...);
PyObject *exception_new(PsStatus status, PyObject *message);
/* Calls a function of one argument in one of the package's modules. */
PyObject *call_python(const char *module, const char *function, PyObject *argument);
/* The end of a tp_dealloc. */
void object_free(void *object);

/* ---- structs.c: a struct's fields as a dict ---- */

typedef enum {
    KIND_TEXT,
    KIND_BOOL,
    KIND_INT,
    KIND_INT64,
    KIND_UINT64,
    KIND_DOUBLE
} Kind;

typedef struct {
    const char *name;
    size_t offset;
    Kind kind;
} Field;

extern const Field options_fields[], spec_fields[], alteration_fields[], info_fields[], stats_fields[],
    shard_stats_fields[], peer_stats_fields[], inspection_fields[], checkpoint_fields[], version_fields[];

/* Skips a value of None. Strings stay the dict's. */
bool struct_fill(void *object, const Field *fields, PyObject *dict);
PyObject *struct_to_dict(const void *object, const Field *fields);
PyObject *shape_to_tuple(const int64_t *shape, size_t n_dims);
PyObject *info_to_dict(const PsInfo *info);

/* ---- buffer.c: the memory of an array or a tensor, which is never copied ---- */

typedef struct {
    Py_buffer view;
    PyObject *tensor; /* keeps the memory if there is no view */
    void *data;
    size_t count, size;
} Buffer;

#define BUFFER(name) __attribute__((cleanup(buffer_clear))) Buffer name = {0}
#define ANY_COUNT SIZE_MAX

/* `what` names the argument in an error. Clear the buffer also after a failure. */
bool buffer_init(Buffer *buffer, PyObject *object, const char *what, PsDtype dtype, size_t count,
                 bool output);
void buffer_clear(Buffer *buffer);
size_t dtype_size(PsDtype dtype);
/* The product of a buffer of int64. The library refuses a shape that overflows it. */
size_t shape_count(const Buffer *shape);

/* ---- memory.c: the library's memory, with the buffer protocol ---- */

extern PyType_Spec memory_spec;

/* Some of a parcel's memory, which keeps the parcel. */
PyObject *memory_of_parcel(const PsParcel *parcel, const void *data, size_t size);
/* So many bytes from ps_buffer_new(). */
PyObject *memory_of_buffer(PyObject *module, PyObject *arguments);

/* ---- parcel.c ---- */

/* A parcel to send, with the buffers that it points into. */
typedef struct {
    PsParcel parcel;
    Buffer bytes;
    struct OutgoingTensor *tensors;
    size_t size;
} Outgoing;

/* From a type, bytes, and a list of each tensor's values, dtype and shape. Clear it also after a failure. */
bool outgoing_init(Outgoing *outgoing, PyObject *description);
void outgoing_clear(Outgoing *outgoing);

/* Makes a psclient.Parcel whose arrays keep `parcel`. */
PyObject *parcel_wrap(const PsParcel *parcel);

/* ---- connection.c: a PsClient, and the threads that are inside the library with it ---- */

typedef struct Future Future;

typedef struct {
    PyObject ob_base;
    PsClient *client; /* NULL once it is closed */
    pid_t pid;
    atomic_bool closing;
    _Atomic double close_by; /* when closing gives up on the calls */
    PyObject *handlers;      /* a list of all that were ever set, since one that is replaced may still run */
    unsigned n_visits;
    Future *held;               /* the calls that may be in flight, each with a reference */
    size_t held_size, sweep_at; /* in bytes */
} Connection;

/* A thread's stay in the library, without the GIL. Its waits end if a signal handler raises, at its deadline,
 * and when another thread closes the client. */
typedef struct Visit {
    Connection *connection;
    struct Visit *outer; /* the one whose signal handler makes this one */
    PyThreadState *thread;
    double deadline;
    bool closes, raised, late;
} Visit;

/* The client on whose pool this thread runs. Such a thread may go on using it while it closes. */
extern _Thread_local Connection *pool_of;

bool connection_is_usable(const Connection *connection);
/* Leaves a moment to the thread that closes a client. Returns false if a signal handler raised. */
bool connection_pause(void);
bool connection_check(const Connection *connection);
bool visit_begin(Visit *visit, Connection *connection, double timeout);
/* Returns false, with an exception, unless `status` is PS_OK and no signal handler has raised. */
bool visit_end(Visit *visit, PsStatus status);

#define VISIT_FOR(connection, timeout, call)                                     \
    ({                                                                           \
        Visit visit_;                                                            \
        visit_begin(&visit_, connection, timeout) && visit_end(&visit_, (call)); \
    })
#define VISIT(connection, call) VISIT_FOR(connection, INFINITY, call)

/* Calls the library without the GIL, from a destructor, which may be running within another visit. */
void connection_run_unvisited(void (*function)(void *object), void *object);

double monotonic_seconds(void);
/* For "O&": the same as the library takes it, where None is the client's. */
int parse_timeout(PyObject *object, double *secondsp);
/* For "O&": seconds, or INFINITY for None. */
int parse_patience(PyObject *object, double *secondsp);

PyObject *connection_open(PyObject *module, PyObject *options);
PyObject *connection_wait(Connection *self, PyObject *arguments);
PyObject *connection_close(Connection *self, PyObject *arguments);
void connection_free(Connection *self);

/* ---- future.c: a call, which holds its buffers ---- */

struct Future {
    PyObject ob_base;
    Connection *connection;
    Future *next; /* among the held */
    PsFuture *future;
    PyObject *callback, *result;
    Buffer values, found;
    Buffer *outputs; /* of a call that reads several variables */
    size_t n_outputs;
    Outgoing outgoing;
    PsParcel *parcel; /* that came */
    PsStatus status;  /* PS_PENDING until it is known here */
    PyObject *message;
};

extern PyType_Spec future_spec;

/* Fills in `options` from `how`, a tuple of a timeout, a callback and whether it is detached. */
Future *future_new(Connection *connection, PyObject *how, PsCallOptions *options);
/* As visit_end(), for the visit that made the call. Returns a new reference. */
PyObject *future_start(Future *self, Visit *visit, PsStatus status, PsFuture *const *futurep);
/* Has the connection hold a call that the library has taken, as future_start() does. */
void future_hold(Future *self, PsFuture *future);
/* Waits for a held call. Returns false, with an exception, unless it has succeeded. */
bool future_succeed(Future *self);
/* Lets go of the calls that are done. */
void futures_sweep(Connection *connection);

/* ---- features.c: one batch of ids for many tables ---- */

extern PyType_Spec features_spec;

/* ---- manage.c: the module's functions that need no client ---- */

PyObject *manage_take_warning(PyObject *module, PyObject *unused);
PyObject *manage_erase_from(PyObject *module, PyObject *arguments);
PyObject *manage_export_from(PyObject *module, PyObject *arguments);

/* ---- The methods of a Connection ---- */

/* Declares `options`, and `call`, whose reference ends with the scope. */
#define PREPARE(connection, how)                                                 \
    PsFuture *future_ = NULL;                                                    \
    PsCallOptions options = PS_CALL_OPTIONS_INIT;                                \
    options.future = &future_;                                                   \
    OWNED PyObject *object_ = (PyObject *)future_new(connection, how, &options); \
    Future *call = (Future *)object_;                                            \
    if (!call || !connection_check(connection))                                  \
    return NULL

#define MAKE(function)                                                                                     \
    ({                                                                                                     \
        Visit visit_;                                                                                      \
        visit_begin(&visit_, call->connection, INFINITY) ? future_start(call, &visit_, function, &future_) \
                                                         : NULL;                                           \
    })

/* For "O&": a variable's handle. */
int parse_variable(PyObject *capsule, PsVariable **variablep);

extern PyMethodDef call_methods[], client_methods[], peer_methods[], handler_methods[], manage_methods[],
    serving_methods[];
