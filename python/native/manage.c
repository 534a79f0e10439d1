/* The functions that manage a job, or look inside a table. */
#include "native.h"

/* A list of strings that ends with NULL. Its strings stay those of the Python object. */
typedef const char **Texts;

static void texts_clear(Texts *textsp)
{
    PyMem_Free((void *)*textsp);
}

#define TEXTS(name) __attribute__((cleanup(texts_clear))) Texts name = NULL

/* From a tuple of bytes; None leaves the list NULL. */
static bool texts_init(Texts *textsp, PyObject *tuple)
{
    if (tuple == Py_None)
        return true;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !(*textsp = (Texts)PyMem_Calloc((size_t)count + 1, sizeof **textsp)))
        return count >= 0 && PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &(*textsp)[i]))
            return false;
    return true;
}

/* From a tuple of a checkpoint, directories and a job, each of which may be None. */
static bool parse_source(PyObject *tuple, PsCheckpointSource *source, Texts *directoriesp)
{
    PyObject *given = NULL;
    *source = (PsCheckpointSource)PS_CHECKPOINT_SOURCE_INIT;
    if (!PyArg_ParseTuple(tuple, "zOz", &source->checkpoint, &given, &source->job) ||
        !texts_init(directoriesp, given))
        return false;
    source->directories = *directoriesp;
    return true;
}

/* For a function of the library that needs no client, and has run without the GIL. */
static PyObject *conclude(PyThreadState *thread, PsStatus status)
{
    PyEval_RestoreThread(thread);
    return status == PS_OK ? Py_NewRef(Py_None) : fail(status, "%s", ps_error_message());
}

PyObject *manage_take_warning(PyObject *module, PyObject *unused)
{
    return Py_BuildValue("z", ps_take_warning());
}

PyObject *manage_erase_from(PyObject *module, PyObject *arguments)
{
    PyObject *given_source = NULL, *given_ids = NULL;
    const char *table = NULL;
    PsCheckpointSource source;
    TEXTS(directories);
    BUFFER(ids);
    if (!PyArg_ParseTuple(arguments, "O!sO", &PyTuple_Type, &given_source, &table, &given_ids) ||
        !parse_source(given_source, &source, &directories) ||
        !buffer_init(&ids, given_ids, "ids", PS_INT64, ANY_COUNT, false))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    return conclude(thread, ps_erase_from(&source, table, ids.data, ids.count));
}

PyObject *manage_export_from(PyObject *module, PyObject *arguments)
{
    PyObject *given = NULL;
    const char *path = NULL;
    PsCheckpointSource source;
    TEXTS(directories);
    if (!PyArg_ParseTuple(arguments, "yO!", &path, &PyTuple_Type, &given) ||
        !parse_source(given, &source, &directories))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    return conclude(thread, ps_export(NULL, path, &source));
}

static PyObject *erase(Connection *self, PyObject *arguments)
{
    const char *table = NULL;
    PyObject *given = NULL;
    BUFFER(ids);
    return none_if(PyArg_ParseTuple(arguments, "sO", &table, &given) &&
                   buffer_init(&ids, given, "ids", PS_INT64, ANY_COUNT, false) &&
                   VISIT(self, ps_erase(self->client, table, ids.data, ids.count)));
}

static PyObject *spread_to_tuple(const PsSpread *spread)
{
    return Py_BuildValue("dddddd", spread->min, spread->p10, spread->median, spread->p90, spread->p99,
                         spread->max);
}

static PyObject *inspect(Connection *self, PyObject *capsule)
{
    PsVariable *table = NULL;
    PsInspection found = PS_INSPECTION_INIT;
    if (!parse_variable(capsule, &table) || !VISIT(self, ps_inspect(table, &found)))
        return NULL;
    return Py_BuildValue("NNNNN", struct_to_dict(&found, inspection_fields),
                         shape_to_tuple(found.top_ids, found.n_top),
                         shape_to_tuple((const int64_t *)found.top_updates, found.n_top),
                         spread_to_tuple(&found.ages), spread_to_tuple(&found.norms));
}

static PyObject *checkpoints(Connection *self, PyObject *unused)
{
    PsCheckpoint **found = NULL;
    PyObject *list = VISIT(self, ps_checkpoints(self->client, &found)) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && found[i]; i++) {
        OWNED PyObject *dict = struct_to_dict(found[i], checkpoint_fields);
        if (!dict || PyList_Append(list, dict) < 0)
            Py_CLEAR(list);
    }
    ps_checkpoints_free(found);
    return list;
}

static PyObject *backup(Connection *self, PyObject *arguments)
{
    const char *directory = NULL, *checkpoint = NULL;
    return none_if(PyArg_ParseTuple(arguments, "yz", &directory, &checkpoint) &&
                   VISIT(self, ps_backup(self->client, directory, checkpoint)));
}

static PyObject *restore(Connection *self, PyObject *given)
{
    PsCheckpointSource source;
    TEXTS(directories);
    return none_if(parse_source(given, &source, &directories) &&
                   VISIT(self, ps_restore(self->client, &source)));
}

static PyObject *drop(Connection *self, PyObject *arguments)
{
    const char *name = NULL;
    return none_if(PyArg_ParseTuple(arguments, "s", &name) && VISIT(self, ps_drop(self->client, name)));
}

static PyObject *drop_checkpoint(Connection *self, PyObject *arguments)
{
    const char *name = NULL;
    return none_if(PyArg_ParseTuple(arguments, "s", &name) &&
                   VISIT(self, ps_drop_checkpoint(self->client, name)));
}

static PyObject *drop_job(Connection *self, PyObject *unused)
{
    return none_if(VISIT(self, ps_drop_job(self->client)));
}

static PyObject *export_model(Connection *self, PyObject *arguments)
{
    const char *path = NULL;
    PsCheckpointSource source = PS_CHECKPOINT_SOURCE_INIT;
    return none_if(PyArg_ParseTuple(arguments, "yz", &path, &source.checkpoint) &&
                   VISIT(self, ps_export(self->client, path, source.checkpoint ? &source : NULL)));
}

static PyObject *import_model(Connection *self, PyObject *arguments)
{
    const char *path = NULL;
    PyObject *given = NULL;
    int as_is = 0;
    PsImportOptions importing = PS_IMPORT_OPTIONS_INIT;
    TEXTS(ties);
    if (!PyArg_ParseTuple(arguments, "yzOp", &path, &importing.optimizer, &given, &as_is) ||
        !texts_init(&ties, given))
        return NULL;
    importing.ties = ties;
    importing.as_is = as_is;
    return none_if(VISIT(self, ps_import(self->client, path, &importing)));
}

PyMethodDef manage_methods[] = {
    {"erase", METHOD(erase), METH_VARARGS},
    {"inspect", METHOD(inspect), METH_O},
    {"checkpoints", METHOD(checkpoints), METH_NOARGS},
    {"backup", METHOD(backup), METH_VARARGS},
    {"restore", METHOD(restore), METH_O},
    {"drop", METHOD(drop), METH_VARARGS},
    {"drop_checkpoint", METHOD(drop_checkpoint), METH_VARARGS},
    {"drop_job", METHOD(drop_job), METH_NOARGS},
    {"export_model", METHOD(export_model), METH_VARARGS},
    {"import_model", METHOD(import_model), METH_VARARGS},
    {NULL},
};
