/* Builds a tree from a node and its leaves. Nodes come from the engines, so they are well formed. */

#include "accelerator.h"

typedef struct {
    PyObject *const *leaves;
    Py_ssize_t count, used;
    PyObject **variables; /* The Variable made for each leaf, or NULL. Made on first need. */
    PyObject *kinds;
    PyObject *module; /* The nearest Module, or NULL. */
    int floats_are_leaves;
} Build;

static PyObject *build_node(Build *build, PyObject *node);

static inline PyObject *next_leaf(Build *build) {
    return build->used < build->count ? Py_NewRef(build->leaves[build->used++]) : NULL;
}

/* Gives up on a leaf that would pass for static, since the Module must then remember its place. */
static PyObject *next_module_leaf(Build *build) {
    if (build->used == build->count) return NULL;
    int kind = kind_of(build->leaves[build->used], &build->kinds);
    int is_natural = kind == ARRAY || kind == VARIABLE || (kind == FLOAT && build->floats_are_leaves);
    return is_natural ? next_leaf(build) : NULL;
}

static inline PyObject *build_any(Build *build, PyObject *node) {
    if (node != Py_None) return build_node(build, node);
    return build->module == NULL ? next_leaf(build) : next_module_leaf(build);
}

static int build_children(Build *build, PyObject *node, Refs *children) {
    PyObject *nodes = NODE_CHILDREN(node);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(nodes); i++)
        if (refs_push(children, build_any(build, ITEMS(nodes)[i])) < 0) return -1;
    return 0;
}

static PyObject *new_instance(PyObject *node) {
    return PyBaseObject_Type.tp_new(NODE_CLASS(node), shared.empty, NULL);
}

static PyObject *build_variable(Build *build, PyObject *node) {
    if (build->used == build->count) return NULL;
    if (build->variables == NULL) {
        build->variables = PyMem_Calloc(build->count, sizeof(PyObject *));
        if (build->variables == NULL) return PyErr_NoMemory();
    }
    int kind = kind_of(build->leaves[build->used], &build->kinds);
    if (kind < 0 || kind == VARIABLE) return NULL; /* Python puts it in the old one's place. */
    PyObject *variable = build->variables[build->used] = new_instance(node);
    if (variable == NULL ||
        PyObject_SetAttr(variable, shared.value_name, build->leaves[build->used++]) < 0 ||
        PyObject_SetAttr(variable, shared.settings_name, NODE_AUX(node)) < 0)
        return NULL;
    return Py_NewRef(variable);
}

static int fill_dict(PyObject *dict, PyObject *node, const Refs *children) {
    PyObject *order = NODE_AUX(node);
    for (Py_ssize_t i = 0; i < children->size; i++) {
        Py_ssize_t position = order == Py_None ? i : small_int(ITEMS(order)[i]);
        if (PyDict_SetItem(dict, ITEMS(NODE_KEYS(node))[position], children->items[position]) < 0)
            return -1;
    }
    return 0;
}

static PyObject *build_module(Build *build, PyObject *node) {
    PyObject *module = new_instance(node), *attributes = NULL;
    if (module == NULL) return NULL;
    PyObject *outer = build->module;
    int outer_floats = build->floats_are_leaves;
    build->module = module;
    build->floats_are_leaves = node_kind(node) == OBJECT;
    Refs children;
    refs_init(&children);
    if (build_children(build, node, &children) < 0 ||
        !(attributes = PyObject_GenericGetDict(module, NULL)) ||
        fill_dict(attributes, node, &children) < 0)
        Py_CLEAR(module);
    build->module = outer;
    build->floats_are_leaves = outer_floats;
    Py_XDECREF(attributes);
    refs_free(&children);
    return module;
}

static PyObject *join(PyObject *node, Refs *children) {
    PyObject *result = NULL, *parts;
    int has_attributes = node_kind(node) == NAMEDTUPLE && NODE_AUX(node) != Py_None;
    switch (has_attributes ? SEQUENCE : node_kind(node)) {
    case DICT:
        if ((result = PyDict_New()) && fill_dict(result, node, children) < 0) Py_CLEAR(result);
        return result;
    case LIST:
        return refs_to_list(children);
    case TUPLE:
        return refs_to_tuple(children);
    case NAMEDTUPLE:
        if ((parts = Py_BuildValue("(N)", refs_to_tuple(children))))
            result = PyTuple_Type.tp_new(NODE_CLASS(node), parts, NULL);
        break;
    default:
        if ((parts = refs_to_list(children)))
            result = PyObject_CallFunctionObjArgs(shared.join, node, parts, NULL);
    }
    Py_XDECREF(parts);
    return result;
}

static PyObject *build_node(Build *build, PyObject *node) {
    PyObject *aux = NODE_AUX(node);
    switch (node_kind(node)) {
    case STATIC: /* Unless it is wrapped, the value is of the node's class. */
        if (Py_TYPE(aux) == NODE_CLASS(node)) return Py_NewRef(aux);
        return PyObject_CallOneArg(shared.rebuilt_static, node);
    case METHOD:
        return PyMethod_New(aux, build->module);
    case TIE:
        return Py_NewRef(build->variables[small_int(aux)]);
    case VARIABLE:
        return build_variable(build, node);
    case MODULE:
    case OBJECT:
        return build_module(build, node);
    }
    Refs children;
    refs_init(&children);
    PyObject *result = build_children(build, node, &children) < 0 ? NULL : join(node, &children);
    refs_free(&children);
    return result;
}

static PyObject *unflatten_in_python(PyObject *node, PyObject *const *leaves, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    if (tuple == NULL) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(leaves[i]));
    PyObject *result = PyObject_CallFunctionObjArgs(shared.unflatten, node, tuple, NULL);
    Py_DECREF(tuple);
    return result;
}

/* The caller owns the leaves. This never gives up. */
PyObject *unflatten_tree(PyObject *node, PyObject *const *leaves, Py_ssize_t count) {
    Build build = {.leaves = leaves, .count = count};
    PyObject *result = build_any(&build, node);
    if (build.variables != NULL) {
        for (Py_ssize_t i = 0; i < count; i++) Py_XDECREF(build.variables[i]);
        PyMem_Free(build.variables);
    }
    Py_XDECREF(build.kinds);
    if (result != NULL && build.used < count) Py_CLEAR(result);
    return result != NULL || PyErr_Occurred() ? result : unflatten_in_python(node, leaves, count);
}

EXPORTED(unflatten) {
    if (check_count("unflatten", nargs, 2) < 0) return NULL;
    PyObject *leaves = PySequence_Tuple(args[1]);
    if (leaves == NULL) return NULL;
    PyObject *result = unflatten_tree(args[0], ITEMS(leaves), PyTuple_GET_SIZE(leaves));
    Py_DECREF(leaves);
    return result;
}
