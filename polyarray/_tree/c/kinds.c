/* Asks _kinds.py what kind a type is. */

#include "accelerator.h"

/* Gives a borrowed entry of a cache that `remember` fills, or NULL. */
PyObject *find_by_id(PyObject *cache, void *subject) {
    PyObject *id = PyLong_FromVoidPtr(subject);
    PyObject *found = id == NULL ? NULL : PyDict_GetItemWithError(cache, id);
    Py_XDECREF(id);
    return found;
}

int look_up_kind(PyTypeObject *type, PyObject **memo) {
    PyObject *key = Py_NewRef(type);
    PyObject *found = find_by_id(shared.kinds, type);
    if (found == NULL && *memo != NULL && !PyErr_Occurred())
        found = PyDict_GetItemWithError(*memo, key);
    int kind = found == NULL ? -1 : (int)small_int(found);
    if (found == NULL && !PyErr_Occurred()) {
        PyObject *asked = PyObject_CallOneArg(shared.kind_of, key);
        if (asked != NULL && (*memo != NULL || (*memo = PyDict_New()) != NULL) &&
            PyDict_SetItem(*memo, key, asked) == 0)
            kind = (int)small_int(asked);
        Py_XDECREF(asked);
    }
    Py_DECREF(key);
    return kind;
}
