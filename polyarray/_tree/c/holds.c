/* Tells whether the slots of a table still have the objects that they had. */

#include "accelerator.h"

/* Takes over `found`, and tells whether it is the next one that is expected. */
static int is_next(PyObject *found, PyObject *expected, Py_ssize_t *count) {
    int is_same = *count < PyTuple_GET_SIZE(expected) && found == ITEMS(expected)[(*count)++];
    Py_DECREF(found);
    return is_same;
}

static int view_holds(PyObject *view, PyObject *expected, Py_ssize_t *count) {
    PyObject *iterator = PyObject_GetIter(view), *item;
    int holds = iterator != NULL;
    while (holds && (item = PyIter_Next(iterator))) holds = is_next(item, expected, count);
    Py_XDECREF(iterator);
    return holds && !PyErr_Occurred();
}

EXPORTED(holds) {
    if (check_count("holds", nargs, 3) < 0) return NULL;
    PyObject *reads = args[0], *views = args[1], *expected = args[2];
    if (!PyTuple_Check(reads) || !PyTuple_Check(views) || !PyTuple_Check(expected))
        return PyErr_Format(PyExc_TypeError, "holds takes tuples");
    Py_ssize_t count = 0;
    int holds = 1;
    for (Py_ssize_t i = 0; holds && i < PyTuple_GET_SIZE(reads); i++) {
        PyObject *found = PyObject_CallNoArgs(ITEMS(reads)[i]);
        holds = found != NULL && is_next(found, expected, &count);
    }
    for (Py_ssize_t i = 0; holds && i < PyTuple_GET_SIZE(views); i++)
        holds = view_holds(ITEMS(views)[i], expected, &count);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_RuntimeError)) return NULL;
    PyErr_Clear();
    return PyBool_FromLong(holds && count == PyTuple_GET_SIZE(expected));
}
