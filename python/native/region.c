#include "native.h"

typedef struct {
    PyObject ob_base;
    PsParcel *parcel; /* NULL if `data` is a buffer */
    void *data;
    size_t size;
} Region;

static int region_get_buffer(Region *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size, false, flags);
}

/* A call holds its arrays, so none has the buffer any more. */
static void region_free(Region *self)
{
    if (self->parcel)
        ps_parcel_free(self->parcel);
    else
        ps_buffer_free(self->data);
    object_free(self);
}

PyType_Spec region_spec = {
    "psclient._native.Region", sizeof(Region), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, region_free}, {Py_bf_getbuffer, region_get_buffer}, {0}}};

PyObject *region_of_parcel(const PsParcel *parcel, const void *data, size_t size)
{
    Region *self = (Region *)PyType_GenericAlloc(region_type, 0);
    if (self)
        *self = (Region){self->ob_base, ps_parcel_keep(parcel), (void *)data, size};
    return (PyObject *)self;
}

PyObject *region_of_buffer(PyObject *module, PyObject *arguments)
{
    Py_ssize_t size = 0;
    OWNED PyObject *object =
        PyArg_ParseTuple(arguments, "n", &size) ? PyType_GenericAlloc(region_type, 0) : NULL;
    Region *self = (Region *)object;
    if (!self)
        return NULL;
    self->size = (size_t)size;
    PsStatus status = ps_buffer_new(self->size, &self->data);
    return status == PS_OK ? Py_NewRef(object) : fail(status, "%s", ps_error_message());
}
