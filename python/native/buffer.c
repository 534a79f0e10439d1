#include "native.h"

/* `codes` are the buffer protocol's. It has none for bfloat16, whose bits are a uint16 there. */
static const struct {
    const char *name, *codes;
    Py_ssize_t size;
} dtypes[] = {
    [PS_FLOAT32] = {"float32", "f", 4}, [PS_FLOAT64] = {"float64", "d", 8},
    [PS_FLOAT16] = {"float16", "e", 2}, [PS_BFLOAT16] = {"bfloat16", "H", 2},
    [PS_INT64] = {"int64", "lq", 8},    [PS_INT32] = {"int32", "il", 4},
    [PS_INT16] = {"int16", "h", 2},     [PS_INT8] = {"int8", "b", 1},
    [PS_UINT8] = {"uint8", "B", 1},     [PS_BOOL] = {"bool", "?", 1},
};

static bool refuse_dtype(PyObject *object, const char *what, PsDtype dtype, const char *format)
{
    OWNED PyObject *found = PyObject_HasAttrString(object, "dtype")
                                ? PyObject_GetAttrString(object, "dtype")
                                : PyUnicode_FromFormat("the format '%s'", format);
    return found && fail(PS_INVALID, "%s must have the dtype %s, not %S", what, dtypes[dtype].name, found);
}

static bool refuse_layout(const char *what)
{
    return fail(PS_INVALID, "%s must be contiguous, in C order", what);
}

static bool take_view(Buffer *buffer, PyObject *object, const char *what, PsDtype dtype, bool output)
{
    Py_buffer *view = &buffer->view;
    if (PyObject_GetBuffer(object, view, PyBUF_FULL_RO) < 0)
        return false;
    const char *format = view->format ?: "B", *code = format + strspn(format, "@=<");
    if (strlen(code) != 1 || !strchr(dtypes[dtype].codes, *code) || view->itemsize != dtypes[dtype].size)
        return refuse_dtype(object, what, dtype, format);
    if (!PyBuffer_IsContiguous(view, 'C'))
        return refuse_layout(what);
    if (output && view->readonly)
        return fail(PS_INVALID, "%s is read-only", what);
    buffer->data = view->buf;
    buffer->count = (size_t)(view->len / view->itemsize);
    return true;
}

static bool take_tensor(Buffer *buffer, PyObject *object, const char *what, PsDtype dtype)
{
    buffer->tensor = call_python("psclient._arrays", "describe_tensor", object);
    if (!buffer->tensor)
        return false;
    if (buffer->tensor == Py_None)
        return PyErr_Format(PyExc_TypeError, "%s must be an array or a tensor, not %R", what,
                            Py_TYPE(object));
    if (PyUnicode_Check(buffer->tensor))
        return fail(PS_INVALID, "%s %U", what, buffer->tensor);
    PyObject *storage = NULL, *address = NULL;
    const char *name = NULL;
    int contiguous = 0;
    if (!PyArg_ParseTuple(buffer->tensor, "OOnsp", &storage, &address, &buffer->count, &name, &contiguous))
        return false;
    if (strcmp(name, dtypes[dtype].name) != 0)
        return refuse_dtype(object, what, dtype, name);
    buffer->data = PyLong_AsVoidPtr(address);
    return contiguous || refuse_layout(what);
}

bool buffer_init(Buffer *buffer, PyObject *object, const char *what, PsDtype dtype, size_t count, bool output)
{
    if (dtype >= sizeof dtypes / sizeof *dtypes)
        return fail(PS_INVALID, "there is no dtype %d", (int)dtype);
    if (!(PyObject_CheckBuffer(object) ? take_view(buffer, object, what, dtype, output)
                                       : take_tensor(buffer, object, what, dtype)))
        return false;
    buffer->size = buffer->count * (size_t)dtypes[dtype].size;
    if (count != ANY_COUNT && buffer->count != count)
        return fail(PS_INVALID, "%s must have %zu elements, not %zu", what, count, buffer->count);
    if (buffer->count && (uintptr_t)buffer->data % (size_t)dtypes[dtype].size)
        return fail(PS_INVALID, "%s must be aligned to the size of its elements", what);
    return true;
}

void buffer_clear(Buffer *buffer)
{
    PyBuffer_Release(&buffer->view);
    Py_CLEAR(buffer->tensor);
}

size_t dtype_size(PsDtype dtype)
{
    return (size_t)dtypes[dtype].size;
}

size_t shape_count(const Buffer *shape)
{
    size_t count = 1;
    for (size_t i = 0; i < shape->count; i++)
        count *= ((const size_t *)shape->data)[i];
    return count;
}
