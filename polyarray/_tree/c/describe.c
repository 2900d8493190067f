/* Reads the types, dtypes and shapes of a list of leaves. */

#include "accelerator.h"

EXPORTED(are_alike) {
    if (check_count("are_alike", nargs, 1) < 0) return NULL;
    PyObject *arrays = PySequence_Tuple(args[0]), *dtype = NULL;
    int alike = arrays == NULL ? -1 : 1;
    for (Py_ssize_t i = 0; alike == 1 && i < PyTuple_GET_SIZE(arrays); i++) {
        PyObject *array = ITEMS(arrays)[i];
        if (!(alike = Py_TYPE(array) == Py_TYPE(ITEMS(arrays)[0]))) break;
        PyObject *found = PyObject_GetAttr(array, shared.dtype_name);
        if (i == 0) dtype = Py_XNewRef(found);
        alike = found == NULL ? -1 : PyObject_RichCompareBool(found, dtype, Py_EQ);
        Py_XDECREF(found);
    }
    Py_XDECREF(dtype);
    Py_XDECREF(arrays);
    return alike < 0 ? NULL : PyBool_FromLong(alike);
}

static int describe_leaf(PyObject *leaf, Refs *found, PyObject **kinds) {
    int kind = kind_of(leaf, kinds);
    if (kind < 0 || refs_push(found, Py_NewRef(Py_TYPE(leaf))) < 0) return -1;
    if (kind != ARRAY) return 0;
    if (_PyType_Lookup(Py_TYPE(leaf), shared.aval_name) != NULL)
        return refs_push(found, PyObject_GetAttr(leaf, shared.aval_name));
    if (refs_push(found, PyObject_GetAttr(leaf, shared.dtype_name)) < 0) return -1;
    return refs_push(found, PyObject_GetAttr(leaf, shared.shape_name));
}

EXPORTED(describe) {
    if (check_count("describe", nargs, 1) < 0) return NULL;
    PyObject *leaves = PySequence_Tuple(args[0]), *kinds = NULL, *result = NULL;
    if (leaves == NULL) return NULL;
    Refs found;
    refs_init(&found);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(leaves); i++)
        if (describe_leaf(ITEMS(leaves)[i], &found, &kinds) < 0) goto out;
    result = refs_to_tuple(&found);
out:
    refs_free(&found);
    Py_XDECREF(kinds);
    Py_DECREF(leaves);
    return result;
}
