/* The C twin of _python.py, for the hot paths.
 *
 * A function that meets something unusual, or anything that deserves an error message, gives up:
 * it returns NULL or GAVE_UP with no exception set, and the Python engine starts again.
 *
 * Any call into Python may change or free the tree, so a walk owns what it is looking at. */

#ifndef POLYARRAY_ACCELERATOR_H
#define POLYARRAY_ACCELERATOR_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL polyarray_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#if defined(__GNUC__)
#pragma GCC visibility push(hidden)
#endif

/* As in _kinds.py. */
enum {
    ARRAY, FLOAT, ATOM, OPAQUE, DICT, LIST, TUPLE, NAMEDTUPLE, MAPPING, SEQUENCE, DATACLASS,
    REGISTERED, FOREIGN, MODEL, MODULE, OBJECT, VARIABLE, TIE, STATIC, METHOD, PROXY, KIND_COUNT
};
#define MAX_DEPTH 200

#define NODE_CLASS(node) ((PyTypeObject *)PyTuple_GET_ITEM(node, 1))
#define NODE_KEYS(node) PyTuple_GET_ITEM(node, 2)
#define NODE_AUX(node) PyTuple_GET_ITEM(node, 3)
#define NODE_CHILDREN(node) PyTuple_GET_ITEM(node, 4)
#define ITEMS(tuple) (((PyTupleObject *)(tuple))->ob_item)

enum { FAILED = -1, GAVE_UP = 0, DONE = 1 };

/* module.c: what the extension borrows from Python. */
typedef struct {
    PyObject *kinds, *kind_of, *stateless, *split, *join, *sort_keys, *static_node, *rebuilt_static;
    PyObject *split_model, *flatten, *flatten_with_state, *unflatten, *match, *loans;
    PyObject *value_name, *settings_name, *filled_name, *dtype_name, *shape_name, *aval_name;
    PyObject *exchange_name;
    PyObject *kind_numbers[KIND_COUNT], *empty, *one_leaf;
} Shared;
extern Shared shared;

int check_count(const char *name, Py_ssize_t given, Py_ssize_t expected);

/* The value of an int that the engines made themselves: a kind, a position or an index. */
static inline Py_ssize_t small_int(PyObject *number) {
#if PY_VERSION_HEX >= 0x030C0000
    return PyUnstable_Long_CompactValue((PyLongObject *)number);
#else
    return Py_SIZE(number) ? (Py_ssize_t)((PyLongObject *)number)->ob_digit[0] : 0;
#endif
}

static inline int node_kind(PyObject *node) { return (int)small_int(PyTuple_GET_ITEM(node, 0)); }

/* A growing array of owned references, on the stack while it is small. */
#define INLINE_REFS 24
typedef struct {
    PyObject **items;
    Py_ssize_t size, capacity;
    PyObject *inline_items[INLINE_REFS];
} Refs;

static inline void refs_init(Refs *refs) {
    refs->items = refs->inline_items;
    refs->size = 0;
    refs->capacity = INLINE_REFS;
}

int refs_grow(Refs *refs);

/* Takes over the reference, which may be the NULL of a failed call. Returns 0, or -1. */
static inline int refs_push(Refs *refs, PyObject *item) {
    if (item == NULL || (refs->size == refs->capacity && refs_grow(refs) < 0)) {
        Py_XDECREF(item);
        return -1;
    }
    refs->items[refs->size++] = item;
    return 0;
}

static inline void refs_clear(Refs *refs) {
    while (refs->size) Py_DECREF(refs->items[--refs->size]);
}

static inline void refs_free(Refs *refs) {
    refs_clear(refs);
    if (refs->items != refs->inline_items) PyMem_Free(refs->items);
}

/* These move the references out, and leave `refs` empty. */
PyObject *refs_to_list(Refs *refs);
PyObject *refs_to_tuple(Refs *refs);

/* kinds.c */
int look_up_kind(PyTypeObject *type, PyObject **memo);
PyObject *find_by_id(PyObject *cache, void *subject);

/* The kind of a value, or -1. `memo` keeps unsettled kinds for the length of one walk. */
static inline int kind_of(PyObject *value, PyObject **memo) {
    PyTypeObject *type = Py_TYPE(value);
    if (type == &PyArray_Type) return ARRAY;
    if (type == &PyDict_Type) return DICT;
    if (type == &PyTuple_Type) return TUPLE;
    if (type == &PyList_Type) return LIST;
    if (type == &PyFloat_Type) return FLOAT;
    if (type == &PyLong_Type || type == &PyBool_Type) return ATOM;
    return look_up_kind(type, memo);
}

/* keys.c */
PyObject *open_dict(PyObject *dict, Refs *values);
PyObject *open_attributes(PyObject *dict, Refs *values);
#define LAYOUT_NODE(layout) PyTuple_GET_ITEM(layout, 0)

/* flatten.c */
PyObject *make_node(int kind, PyTypeObject *type, PyObject *keys, PyObject *aux, PyObject *children);
PyObject *flatten_tree(PyObject *tree, PyObject *is_leaf, PyObject *like, Refs *leaves);
int flatten_call(PyObject *args, PyObject *kwargs, PyObject *node, Refs *leaves);

/* copy.c */
PyObject *aligned_empty(int rank, const npy_intp *shape, int type, npy_intp alignment);

/* unflatten.c */
PyObject *unflatten_tree(PyObject *node, PyObject *const *leaves, Py_ssize_t count);

/* match.c */
int match_tree(PyObject *node, PyObject *tree, PyObject *is_leaf, const Refs *like, Refs *leaves);

#define EXPORTED(name) PyObject *py_##name(PyObject *self, PyObject *const *args, Py_ssize_t nargs)
EXPORTED(flatten);
EXPORTED(flatten_like);
EXPORTED(flatten_with_state);
EXPORTED(unflatten);
EXPORTED(apply);
EXPORTED(match);
EXPORTED(gather);
EXPORTED(are_alike);
EXPORTED(describe);
EXPORTED(holds);
EXPORTED(repeat);
EXPORTED(stack);
EXPORTED(private_copy);
EXPORTED(copy_blocks);
EXPORTED(scatter);
EXPORTED(write_row);
EXPORTED(ravel);
EXPORTED(fits);

#if defined(__GNUC__)
#pragma GCC visibility pop
#endif

#endif
