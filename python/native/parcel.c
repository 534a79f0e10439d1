#include "native.h"

/* ---- Sending ---- */

struct OutgoingTensor {
    PsTensor tensor;
    Buffer values;
};

static bool tensor_init(struct OutgoingTensor *self, PyObject *description)
{
    PsTensor *tensor = &self->tensor;
    *tensor = (PsTensor)PS_TENSOR_INIT;
    PyObject *values = NULL, *given_shape = NULL;
    BUFFER(shape);
    if (!PyArg_ParseTuple(description, "OiO", &values, &tensor->dtype, &given_shape) ||
        !buffer_init(&shape, given_shape, "a shape", PS_INT64, ANY_COUNT, false) ||
        !buffer_init(&self->values, values, "a tensor", tensor->dtype, shape_count(&shape), false))
        return false;
    tensor->n_dims = shape.count; /* the library refuses too many */
    for (size_t i = 0; i < shape.count && i < PS_MAX_DIMS; i++)
        tensor->shape[i] = ((const int64_t *)shape.data)[i];
    tensor->values = self->values.data;
    return true;
}

bool outgoing_init(Outgoing *outgoing, PyObject *description)
{
    PsParcel *parcel = &outgoing->parcel;
    *parcel = (PsParcel)PS_PARCEL_INIT;
    PyObject *bytes = NULL, *list = NULL;
    if (!PyArg_ParseTuple(description, "iOO!", &parcel->type, &bytes, &PyList_Type, &list) ||
        !buffer_init(&outgoing->bytes, bytes, "data", PS_UINT8, ANY_COUNT, false))
        return false;
    parcel->bytes = outgoing->bytes.data;
    outgoing->size = parcel->n_bytes = outgoing->bytes.size;

    size_t n_tensors = (size_t)PyList_Size(list);
    const PsTensor **pointers = PyMem_Calloc(n_tensors, sizeof(void *));
    parcel->tensors = pointers;
    outgoing->tensors = PyMem_Calloc(n_tensors, sizeof *outgoing->tensors);
    if (!pointers || !outgoing->tensors)
        return PyErr_NoMemory();
    parcel->n_tensors = n_tensors;
    for (size_t i = 0; i < n_tensors; i++) {
        if (!tensor_init(&outgoing->tensors[i], PyList_GetItem(list, (Py_ssize_t)i)))
            return false;
        pointers[i] = &outgoing->tensors[i].tensor;
        outgoing->size += outgoing->tensors[i].values.size;
    }
    return true;
}

void outgoing_clear(Outgoing *outgoing)
{
    for (size_t i = 0; i < outgoing->parcel.n_tensors; i++)
        buffer_clear(&outgoing->tensors[i].values);
    buffer_clear(&outgoing->bytes);
    PyMem_Free(outgoing->tensors);
    PyMem_Free((void *)outgoing->parcel.tensors);
    *outgoing = (Outgoing){0};
}

/* ---- Arriving ---- */

static PyObject *describe_tensor(const PsParcel *parcel, const PsTensor *tensor)
{
    size_t size = dtype_size(tensor->dtype);
    for (size_t i = 0; i < tensor->n_dims; i++)
        size *= (size_t)tensor->shape[i];
    return Py_BuildValue("NiN", memory_of_parcel(parcel, tensor->values, size), (int)tensor->dtype,
                         shape_to_tuple(tensor->shape, tensor->n_dims));
}

PyObject *parcel_wrap(const PsParcel *parcel)
{
    OWNED PyObject *tensors = PyList_New(0);
    for (size_t i = 0; tensors && i < parcel->n_tensors; i++) {
        OWNED PyObject *tensor = describe_tensor(parcel, parcel->tensors[i]);
        if (!tensor || PyList_Append(tensors, tensor) < 0)
            return NULL;
    }
    OWNED PyObject *fields =
        Py_BuildValue("{si sN sO si sN sd sO}", "type", parcel->type, "data",
                      memory_of_parcel(parcel, parcel->bytes, parcel->n_bytes), "tensors", tensors, "sender",
                      parcel->sender, "sender_name", PyUnicode_FromFormat("%s", parcel->sender_name),
                      "sent_at", parcel->sent_at, "dead", parcel->dead ? Py_True : Py_False);
    return fields ? call_python("psclient._parcels", "parcel_from_c", fields) : NULL;
}
