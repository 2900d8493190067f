/* Builds one tree for each row of a set of columns, as `unstack` needs. */

#include "accelerator.h"

/* What `column[row]` gives, without the parsing of an index. */
static PyObject *row_of(PyObject *column, Py_ssize_t row) {
    PyArrayObject *array = (PyArrayObject *)column;
    if (!PyArray_CheckExact(column) || PyArray_NDIM(array) == 0 || row >= PyArray_DIM(array, 0) ||
        !PyTypeNum_ISNUMBER(PyArray_TYPE(array)))
        return PySequence_GetItem(column, row);
    char *data = PyArray_BYTES(array) + row * PyArray_STRIDE(array, 0);
    PyArray_Descr *dtype = PyArray_DESCR(array);
    if (PyArray_NDIM(array) == 1) return PyArray_Scalar(data, dtype, column);
    Py_INCREF(dtype);
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, dtype, PyArray_NDIM(array) - 1,
                                          PyArray_DIMS(array) + 1, PyArray_STRIDES(array) + 1, data,
                                          PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, NULL);
    if (view != NULL && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(column)) < 0)
        Py_CLEAR(view);
    return view;
}

EXPORTED(scatter) {
    if (check_count("scatter", nargs, 3) < 0) return NULL;
    Py_ssize_t count = PyLong_AsSsize_t(args[2]);
    if (count == -1 && PyErr_Occurred()) return NULL;
    PyObject *columns = PySequence_Tuple(args[1]), *result = NULL;
    if (columns == NULL) return NULL;
    Refs leaves, trees;
    refs_init(&leaves);
    refs_init(&trees);
    for (Py_ssize_t row = 0; row < count; row++) {
        for (Py_ssize_t place = 0; place < PyTuple_GET_SIZE(columns); place++)
            if (refs_push(&leaves, row_of(ITEMS(columns)[place], row)) < 0) goto out;
        if (refs_push(&trees, unflatten_tree(args[0], leaves.items, leaves.size)) < 0) goto out;
        refs_clear(&leaves);
    }
    result = refs_to_list(&trees);
out:
    refs_free(&leaves);
    refs_free(&trees);
    Py_DECREF(columns);
    return result;
}
