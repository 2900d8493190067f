/* Reads a tree's leaves in the order of a node that is already known. */

#include "accelerator.h"

typedef struct {
    Refs *leaves;
    const Refs *like; /* The leaves of an earlier match, whose types need no second look. Or NULL. */
    PyObject *kinds;
} Match;

static int follow(Match *match, PyObject *node, PyObject *tree);

/* A Variable, in the node or in the tree, stands for its array. */
static inline int follow_any(Match *match, PyObject *node, PyObject *tree) {
    if (node != Py_None && node_kind(node) != VARIABLE) return follow(match, node, tree);
    int is_known = match->like && Py_TYPE(tree) == Py_TYPE(match->like->items[match->leaves->size]);
    int kind = is_known ? ARRAY : kind_of(tree, &match->kinds);
    if (kind < 0) return FAILED;
    if (kind >= DICT && (kind != VARIABLE || PyList_GET_SIZE(shared.loans))) return GAVE_UP;
    PyObject *leaf = kind == VARIABLE ? PyObject_GetAttr(tree, shared.value_name) : Py_NewRef(tree);
    return refs_push(match->leaves, leaf) < 0 ? FAILED : DONE;
}

/* Gives a new reference to a child, or NULL. */
static inline PyObject *child_of(PyObject *node, int kind, PyObject *tree, Py_ssize_t index) {
    if (kind == DICT) return Py_XNewRef(PyDict_GetItemWithError(tree, ITEMS(NODE_KEYS(node))[index]));
    return index < Py_SIZE(tree) ? Py_NewRef(PySequence_Fast_GET_ITEM(tree, index)) : NULL;
}

/* Walks the built-in containers in step with the node, making nothing. Gives up on the rest. */
static int follow(Match *match, PyObject *node, PyObject *tree) {
    int kind = node_kind(node);
    PyObject *nodes = NODE_CHILDREN(node);
    Py_ssize_t count = PyTuple_GET_SIZE(nodes);
    if (kind > NAMEDTUPLE || Py_TYPE(tree) != NODE_CLASS(node)) return GAVE_UP;
    if ((kind == DICT ? PyDict_GET_SIZE(tree) : Py_SIZE(tree)) != count) return GAVE_UP;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *child = child_of(node, kind, tree, i);
        if (child == NULL) return PyErr_Occurred() ? FAILED : GAVE_UP;
        int status = follow_any(match, ITEMS(nodes)[i], child);
        Py_DECREF(child);
        if (status != DONE) return status;
    }
    return DONE;
}

static int flatten_and_compare(PyObject *node, PyObject *tree, PyObject *is_leaf, Refs *leaves) {
    PyObject *other = flatten_tree(tree, is_leaf, node, leaves);
    if (other == NULL) return PyErr_Occurred() ? FAILED : GAVE_UP;
    int equal = PyObject_RichCompareBool(node, other, Py_EQ);
    Py_DECREF(other);
    return equal;
}

static int match_in_python(PyObject *node, PyObject *tree, PyObject *is_leaf, Refs *leaves) {
    PyObject *found = PyObject_CallFunctionObjArgs(shared.match, node, tree, is_leaf, NULL);
    int status = found == NULL ? FAILED : found == Py_None ? GAVE_UP : DONE;
    for (Py_ssize_t i = 0; status == DONE && i < PyList_GET_SIZE(found); i++)
        if (refs_push(leaves, Py_NewRef(PyList_GET_ITEM(found, i))) < 0) status = FAILED;
    Py_XDECREF(found);
    return status;
}

/* Refills `leaves`. Gives up only if the structures really differ. */
int match_tree(PyObject *node, PyObject *tree, PyObject *is_leaf, const Refs *like, Refs *leaves) {
    Match match = {.leaves = leaves, .like = like};
    refs_clear(leaves);
    int status = is_leaf == Py_None ? follow_any(&match, node, tree) : GAVE_UP;
    Py_XDECREF(match.kinds);
    if (status != GAVE_UP) return status;
    refs_clear(leaves);
    status = flatten_and_compare(node, tree, is_leaf, leaves);
    if (status != GAVE_UP) return status;
    refs_clear(leaves);
    return match_in_python(node, tree, is_leaf, leaves);
}

EXPORTED(match) {
    if (check_count("match", nargs, 3) < 0) return NULL;
    Refs leaves;
    refs_init(&leaves);
    int status = match_tree(args[0], args[1], args[2], NULL, &leaves);
    PyObject *result = status == DONE ? refs_to_list(&leaves) : NULL;
    refs_free(&leaves);
    return status == GAVE_UP ? Py_NewRef(Py_None) : result;
}
