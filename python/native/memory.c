#include "native.h"

typedef struct {
    PyObject ob_base;
    PsParcel *parcel; /* NULL if `data` is a buffer */
    void *data;
    size_t size;
} Memory;

static int memory_get_buffer(Memory *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size, false, flags);
}

/* A call holds its arrays, so none has the buffer any more. */
static void memory_free(Memory *self)
{
    if (self->parcel)
        ps_parcel_free(self->parcel);
    else
        ps_buffer_free(self->data);
    object_free(self);
}

PyType_Spec memory_spec = {
    "psclient._native.Memory", sizeof(Memory), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, memory_free}, {Py_bf_getbuffer, memory_get_buffer}, {0}}};

PyObject *memory_of_parcel(const PsParcel *parcel, const void *data, size_t size)
{
    Memory *self = (Memory *)PyType_GenericAlloc(memory_type, 0);
    if (self)
        *self = (Memory){self->ob_base, ps_parcel_keep(parcel), (void *)data, size};
    return (PyObject *)self;
}

PyObject *memory_of_buffer(PyObject *module, PyObject *arguments)
{
    Py_ssize_t size = 0;
    OWNED PyObject *object =
        PyArg_ParseTuple(arguments, "n", &size) ? PyType_GenericAlloc(memory_type, 0) : NULL;
    Memory *self = (Memory *)object;
    if (!self)
        return NULL;
    self->size = (size_t)size;
    PsStatus status = ps_buffer_new(self->size, &self->data);
    return status == PS_OK ? Py_NewRef(object) : fail(status, "%s", ps_error_message());
}
