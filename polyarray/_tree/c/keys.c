/* Puts a dict's values in leaf order.
 *
 * Programs use the same few sets of keys over and over, so the order is looked up, not sorted.
 * A layout is a pair: the node of such a dict when it holds only leaves, and its keys as they came.
 * Only exact strs and ints are cached, since comparing those runs no Python code. */

#include "accelerator.h"

#define SLOTS 512 /* In pairs, so that two layouts with one slot don't evict each other. */
static PyObject *cache[SLOTS];

#define LAYOUT_KEYS(layout) PyTuple_GET_ITEM(layout, 1)

/* Gives 0 if a key is of another type. */
static size_t hash_keys(const Refs *keys) {
    size_t hash = 5381;
    for (Py_ssize_t i = 0; i < keys->size; i++) {
        PyObject *key = keys->items[i];
        Py_hash_t part = PyUnicode_CheckExact(key) ? ((PyASCIIObject *)key)->hash : -1;
        if (part == -1) {
            if (!PyUnicode_CheckExact(key) && !PyLong_CheckExact(key)) return 0;
            part = PyObject_Hash(key);
        }
        hash = hash * 1000003 + (size_t)part;
    }
    return (hash ^ (hash >> 17)) * 2 + 1;
}

static int has_keys(PyObject *layout, const Refs *keys) {
    if (layout == NULL || PyTuple_GET_SIZE(LAYOUT_KEYS(layout)) != keys->size) return 0;
    for (Py_ssize_t i = 0; i < keys->size; i++) {
        PyObject *known = ITEMS(LAYOUT_KEYS(layout))[i], *key = keys->items[i];
        if (known != key && PyObject_RichCompareBool(known, key, Py_EQ) != 1) return 0;
    }
    return 1;
}

static PyObject *make_layout(Refs *keys) {
    Py_ssize_t size = keys->size;
    PyObject *layout = NULL, *sorted = NULL, *children = NULL, *node = NULL;
    PyObject *original = refs_to_tuple(keys);
    if (original == NULL || !(sorted = PyObject_CallOneArg(shared.sort_keys, original))) goto out;
    if (!(children = PyTuple_New(size))) goto out;
    for (Py_ssize_t i = 0; i < size; i++) PyTuple_SET_ITEM(children, i, Py_NewRef(Py_None));
    node = make_node(DICT, &PyDict_Type, ITEMS(sorted)[0], ITEMS(sorted)[1], children);
    if (node != NULL) layout = PyTuple_Pack(2, node, original);
out:
    Py_XDECREF(original);
    Py_XDECREF(sorted);
    Py_XDECREF(children);
    Py_XDECREF(node);
    return layout;
}

static PyObject *find_layout(Refs *keys) {
    size_t hash = hash_keys(keys);
    if (hash == 0) return make_layout(keys);
    PyObject **pair = &cache[(hash - 1) % SLOTS];
    if (has_keys(pair[0], keys)) return Py_NewRef(pair[0]);
    if (has_keys(pair[1], keys)) return Py_NewRef(pair[1]);
    PyObject *layout = make_layout(keys);
    if (layout == NULL) return NULL;
    PyObject *evicted = pair[1];
    pair[1] = pair[0];
    pair[0] = Py_NewRef(layout);
    Py_XDECREF(evicted);
    return layout;
}

static int is_transient(PyObject *name) {
    Py_ssize_t length = PyUnicode_GET_LENGTH(name);
    return length > 0 && PyUnicode_READ_CHAR(name, length - 1) == '_';
}

static inline PyObject *open_items(PyObject *dict, Refs *values, int are_attributes) {
    PyObject *layout = NULL, *key, *value;
    Refs keys, found;
    refs_init(&keys);
    refs_init(&found);
    Py_ssize_t position = 0;
    for (Py_ssize_t left = PyDict_GET_SIZE(dict); left > 0; left--) {
        if (!PyDict_Next(dict, &position, &key, &value)) break;
        if (are_attributes && !PyUnicode_CheckExact(key)) goto out;
        if (are_attributes && is_transient(key)) {
            if (PyUnicode_Compare(key, shared.filled_name) == 0) goto out;
            continue;
        }
        if (refs_push(&keys, Py_NewRef(key)) < 0 || refs_push(&found, Py_NewRef(value)) < 0) goto out;
    }
    while (values->capacity < found.size)
        if (refs_grow(values) < 0) goto out;
    if (!(layout = find_layout(&keys))) goto out;
    PyObject **order = ITEMS(NODE_AUX(LAYOUT_NODE(layout)));
    for (Py_ssize_t i = 0; i < found.size; i++) values->items[small_int(order[i])] = found.items[i];
    values->size = found.size;
    found.size = 0;
out:
    refs_free(&keys);
    refs_free(&found);
    return layout;
}

/* Fills the empty `values` in leaf order, and gives the layout. */
PyObject *open_dict(PyObject *dict, Refs *values) { return open_items(dict, values, 0); }

/* The same for a Module, less its transient attributes. Gives up on one with filled places. */
PyObject *open_attributes(PyObject *dict, Refs *values) { return open_items(dict, values, 1); }
