/* A growing array of owned references. */

#include "accelerator.h"

int refs_grow(Refs *refs) {
    PyObject **items = PyMem_New(PyObject *, refs->capacity * 4);
    if (items == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    memcpy(items, refs->items, refs->size * sizeof *items);
    if (refs->items != refs->inline_items) PyMem_Free(refs->items);
    refs->items = items;
    refs->capacity *= 4;
    return 0;
}

static PyObject *move_into(PyObject *sequence, Refs *refs) {
    if (sequence == NULL) return NULL;
    PyObject **items = PySequence_Fast_ITEMS(sequence);
    for (Py_ssize_t i = 0; i < refs->size; i++) items[i] = refs->items[i];
    refs->size = 0;
    return sequence;
}

PyObject *refs_to_list(Refs *refs) { return move_into(PyList_New(refs->size), refs); }

PyObject *refs_to_tuple(Refs *refs) { return move_into(PyTuple_New(refs->size), refs); }
