/* The happy path of schema validation: confirms a fit, and leaves anything else to Python.
 *
 * A rule is (dtype, dimensions). A dimension is an int, None, or a name. */

#include "accelerator.h"

static int fits_size(PyObject *dimension, Py_ssize_t size, PyObject *sizes) {
    if (dimension == Py_None) return DONE;
    PyObject *wanted = dimension;
    if (!PyLong_CheckExact(dimension)) wanted = PyDict_GetItemWithError(sizes, dimension);
    if (wanted != NULL) {
        Py_ssize_t expected = PyLong_AsSsize_t(wanted);
        if (expected == -1) PyErr_Clear();
        return expected == size;
    }
    PyObject *found = PyErr_Occurred() ? NULL : PyLong_FromSsize_t(size);
    int status = found == NULL || PyDict_SetItem(sizes, dimension, found) < 0 ? FAILED : DONE;
    Py_XDECREF(found);
    return status;
}

static int host_fits(PyArrayObject *array, PyObject *dtype, PyObject *dimensions, PyObject *sizes) {
    int status = PyArray_NDIM(array) == PyTuple_GET_SIZE(dimensions) &&
                 PyArray_TYPE(array) == ((PyArray_Descr *)dtype)->type_num;
    for (int axis = 0; status == DONE && axis < PyArray_NDIM(array); axis++)
        status = fits_size(ITEMS(dimensions)[axis], PyArray_DIM(array, axis), sizes);
    return status;
}

static int shape_fits(PyObject *shape, PyObject *dimensions, PyObject *sizes) {
    int status = PyTuple_Check(shape) && PyTuple_GET_SIZE(shape) == PyTuple_GET_SIZE(dimensions);
    for (Py_ssize_t axis = 0; status == DONE && axis < PyTuple_GET_SIZE(shape); axis++) {
        PyObject *size = ITEMS(shape)[axis];
        if (!PyLong_CheckExact(size)) return GAVE_UP;
        Py_ssize_t number = PyLong_AsSsize_t(size);
        status = number == -1 && PyErr_Occurred() ? FAILED
                                                  : fits_size(ITEMS(dimensions)[axis], number, sizes);
    }
    return status;
}

/* `readers` maps an array type to (its dtypes as NumPy's, the function that gives its shape). */
static int native_fits(PyObject *array, PyObject *dtype, PyObject *dimensions, PyObject *sizes,
                       PyObject *readers) {
    PyObject *reader = Py_XNewRef(PyDict_GetItemWithError(readers, (PyObject *)Py_TYPE(array)));
    PyObject *native = reader == NULL ? NULL : PyObject_GetAttr(array, shared.dtype_name);
    PyObject *shape = NULL;
    int status = GAVE_UP;
    if (native != NULL && PyDict_GetItemWithError(ITEMS(reader)[0], native) == dtype &&
        (shape = PyObject_CallOneArg(ITEMS(reader)[1], array)))
        status = shape_fits(shape, dimensions, sizes);
    Py_XDECREF(reader);
    Py_XDECREF(native);
    Py_XDECREF(shape);
    return PyErr_Occurred() ? FAILED : status;
}

static int leaf_fits(PyObject *leaf, PyObject *rule, PyObject *sizes, PyObject *readers) {
    if (rule == Py_None) return leaf == Py_None;
    PyObject *dtype = ITEMS(rule)[0], *dimensions = ITEMS(rule)[1];
    if (PyArray_CheckExact(leaf)) return host_fits((PyArrayObject *)leaf, dtype, dimensions, sizes);
    int type = ((PyArray_Descr *)dtype)->type_num, is_scalar = PyTuple_GET_SIZE(dimensions) == 0;
    if (PyFloat_CheckExact(leaf)) return is_scalar && PyTypeNum_ISFLOAT(type);
    if (PyLong_CheckExact(leaf)) return is_scalar && PyTypeNum_ISINTEGER(type);
    if (PyBool_Check(leaf)) return is_scalar && type == NPY_BOOL;
    return native_fits(leaf, dtype, dimensions, sizes, readers);
}

/* Takes (node, rules, value, sizes, readers), and adds to `sizes`. Tells if the fit is certain. */
EXPORTED(fits) {
    if (check_count("fits", nargs, 5) < 0) return NULL;
    Refs leaves;
    refs_init(&leaves);
    int status = match_tree(args[0], args[2], Py_None, NULL, &leaves);
    for (Py_ssize_t i = 0; status == DONE && i < leaves.size; i++)
        status = leaf_fits(leaves.items[i], ITEMS(args[1])[i], args[3], args[4]);
    refs_free(&leaves);
    return status == FAILED ? NULL : PyBool_FromLong(status);
}
