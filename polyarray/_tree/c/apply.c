/* The second half of `map`: calls a function on each place's leaves and rebuilds the results. */

#include "accelerator.h"

/* Gives the leaf at `place` of each row, or gives up at the end of the shortest. */
static int load_arguments(PyObject *rows, Py_ssize_t place, Refs *arguments) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(rows); i++) {
        PyObject *row = PyList_GET_ITEM(rows, i);
        if (!PyList_Check(row) || place >= PyList_GET_SIZE(row)) return GAVE_UP;
        if (refs_push(arguments, Py_NewRef(PyList_GET_ITEM(row, place))) < 0) return FAILED;
    }
    return arguments->size ? DONE : GAVE_UP;
}

EXPORTED(apply) {
    if (check_count("apply", nargs, 3) < 0) return NULL;
    PyObject *fn = args[0], *node = args[1], *rows = args[2], *result = NULL;
    Refs arguments, results;
    refs_init(&arguments);
    refs_init(&results);
    int status;
    while ((status = load_arguments(rows, results.size, &arguments)) == DONE) {
        if (refs_push(&results, PyObject_Vectorcall(fn, arguments.items, arguments.size, NULL)) < 0)
            goto out;
        refs_clear(&arguments);
    }
    if (status == GAVE_UP) result = unflatten_tree(node, results.items, results.size);
out:
    refs_free(&arguments);
    refs_free(&results);
    return result;
}
