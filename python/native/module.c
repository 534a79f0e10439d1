#include "native.h"

PyTypeObject *connection_type, *future_type, *memory_type;

PyObject *call_python(const char *module, const char *function, PyObject *argument)
{
    OWNED PyObject *name = PyUnicode_FromString(module);
    OWNED PyObject *found = name ? PyImport_GetModule(name) : NULL;
    if (!found)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ImportError, "%s is not loaded", module);
    return PyObject_CallMethod(found, function, "(O)", argument);
}

PyObject *exception_new(PsStatus status, PyObject *message)
{
    OWNED PyObject *name = PyUnicode_FromString(ps_status_name(status));
    OWNED PyObject *type = name ? call_python("psclient._errors", "class_of", name) : NULL;
    return type ? PyObject_CallFunctionObjArgs(type, message, NULL) : NULL;
}

PyObject *fail(PsStatus status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    OWNED PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    OWNED PyObject *exception = message ? exception_new(status, message) : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    return NULL;
}

void object_free(void *object)
{
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool add_methods(PyTypeObject *type, PyMethodDef *methods)
{
    for (PyMethodDef *method = methods; method->ml_name; method++) {
        OWNED PyObject *descriptor = PyDescr_NewMethod(type, method);
        if (!descriptor || PyObject_SetAttrString((PyObject *)type, method->ml_name, descriptor) < 0)
            return false;
    }
    return true;
}

/* Takes a list of str, as UTF-8, and bytes. Returns their ids as the bytes of an array of int64. */
static PyObject *hash_ids(PyObject *module, PyObject *texts)
{
    Py_ssize_t count = PyList_Size(texts);
    OWNED PyObject *ids = count < 0 ? NULL : PyByteArray_FromStringAndSize(NULL, count * 8);
    for (Py_ssize_t i = 0; ids && i < count; i++) {
        PyObject *text = PyList_GetItem(texts, i);
        const char *bytes = NULL;
        Py_ssize_t size = 0;
        if (!PyUnicode_Check(text) && !PyBytes_Check(text))
            return PyErr_Format(PyExc_TypeError, "item %zd is %.100R, but only str and bytes are hashed", i,
                                text);
        if (!PyArg_Parse(text, "s#", &bytes, &size))
            return NULL;
        ((int64_t *)PyByteArray_AsString(ids))[i] = ps_hash_id(bytes, (size_t)size);
    }
    return Py_XNewRef(ids);
}

static PyType_Spec connection_spec = {"psclient._native.Connection", sizeof(Connection), 0,
                                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                      (PyType_Slot[]){{Py_tp_dealloc, connection_free}, {0}}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "psclient._native", NULL, -1,
                                 (PyMethodDef[]){{"connect", connection_open, METH_O},
                                                 {"buffer", memory_of_buffer, METH_VARARGS},
                                                 {"hash_ids", hash_ids, METH_O},
                                                 {"take_warning", manage_take_warning, METH_NOARGS},
                                                 {"erase_from", manage_erase_from, METH_VARARGS},
                                                 {"export_from", manage_export_from, METH_VARARGS},
                                                 {NULL}}};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    OWNED PyObject *module = PyModule_Create(&definition);
    OWNED PyObject *features_type = module ? PyType_FromSpec(&features_spec) : NULL;
    bool made =
        features_type && PyModule_AddType(module, (PyTypeObject *)features_type) == 0 &&
        (connection_type = (PyTypeObject *)PyType_FromSpec(&connection_spec)) &&
        (future_type = (PyTypeObject *)PyType_FromSpec(&future_spec)) &&
        (memory_type = (PyTypeObject *)PyType_FromSpec(&memory_spec)) &&
        add_methods(connection_type, peer_methods) && add_methods(connection_type, handler_methods) &&
        add_methods(connection_type, client_methods) && add_methods(connection_type, call_methods) &&
        add_methods(connection_type, manage_methods) && add_methods(connection_type, serving_methods) &&
        PyModule_AddType(module, connection_type) == 0 && PyModule_AddType(module, future_type) == 0 &&
        PyModule_AddStringConstant(module, "VERSION", ps_version()) == 0 &&
        PyModule_AddIntConstant(module, "ANY_RANK", PS_ANY_RANK) == 0 &&
        PyModule_AddIntConstant(module, "MAX_DIMS", PS_MAX_DIMS) == 0 &&
        PyModule_AddIntConstant(module, "MAX_STATE", PS_MAX_STATE) == 0 &&
        PyModule_AddIntConstant(module, "MAX_TOP", PS_MAX_TOP) == 0 &&
        PyModule_AddIntConstant(module, "MAX_PEER_NAME", PS_MAX_PEER_NAME) == 0 &&
        PyModule_AddIntConstant(module, "MAX_COLLECTIVE", (long)PS_MAX_COLLECTIVE) == 0;
    return made ? Py_NewRef(module) : NULL;
}
