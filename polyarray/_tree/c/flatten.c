/* Takes a tree apart into its leaves and its node. */

#include "accelerator.h"

typedef struct {
    Refs *leaves;
    PyObject *is_leaf;   /* Or NULL. */
    PyObject *variables; /* Maps each Variable to the index of its leaf. Made on first need. */
    PyObject *objects;   /* Collects the objects of custom classes, unless it is NULL. */
    PyObject *kinds;
    PyObject *module, *outermost; /* The Modules around this place, or NULL. */
    PyObject *memo;               /* For `static_node`. Made on first need. */
    int floats_are_leaves;
    int depth;
} Walk;

static PyObject *visit(Walk *walk, PyObject *tree);

PyObject *make_node(int kind, PyTypeObject *type, PyObject *keys, PyObject *aux, PyObject *children) {
    PyObject *parts[] = {shared.kind_numbers[kind], (PyObject *)type, keys, aux, children};
    PyObject *node = PyTuple_New(5);
    for (int i = 0; node != NULL && i < 5; i++) PyTuple_SET_ITEM(node, i, Py_NewRef(parts[i]));
    return node;
}

static inline PyObject *add_leaf(Walk *walk, PyObject *leaf) {
    return refs_push(walk->leaves, Py_NewRef(leaf)) < 0 ? NULL : Py_NewRef(Py_None);
}

/* Gives the tuple of the children's nodes: `if_leaves`, unless that is NULL, if all are leaves. */
static PyObject *visit_all(Walk *walk, PyObject *const *children, Py_ssize_t count,
                           PyObject *if_leaves) {
    PyObject *result = NULL;
    int all_leaves = 1;
    Refs nodes;
    refs_init(&nodes);
    for (Py_ssize_t i = 0; i < count; i++) {
        int is_plain = PyArray_CheckExact(children[i]) && walk->is_leaf == NULL;
        PyObject *node = is_plain ? add_leaf(walk, children[i]) : visit(walk, children[i]);
        if (refs_push(&nodes, node) < 0) goto out;
        all_leaves &= node == Py_None;
    }
    result = all_leaves && if_leaves != NULL ? Py_NewRef(if_leaves) : refs_to_tuple(&nodes);
out:
    refs_free(&nodes);
    return result;
}

static PyObject *visit_container(Walk *walk, int kind, PyTypeObject *type, PyObject *keys,
                                 PyObject *aux, PyObject *sequence) {
    /* A tuple can't change while its items are visited. */
    PyObject *items = PyTuple_Check(sequence) ? Py_NewRef(sequence) : PySequence_Tuple(sequence);
    if (items == NULL) return NULL;
    PyObject *children = visit_all(walk, ITEMS(items), PyTuple_GET_SIZE(items), NULL);
    PyObject *node = children == NULL ? NULL : make_node(kind, type, keys, aux, children);
    Py_XDECREF(children);
    Py_DECREF(items);
    return node;
}

static PyObject *visit_dict(Walk *walk, int kind, PyTypeObject *type, PyObject *dict) {
    PyObject *node = NULL, *children = NULL;
    Refs values;
    refs_init(&values);
    PyObject *layout = kind == DICT ? open_dict(dict, &values) : open_attributes(dict, &values);
    if (layout == NULL) goto out;
    PyObject *plain = LAYOUT_NODE(layout);
    if (!(children = visit_all(walk, values.items, values.size, NODE_CHILDREN(plain)))) goto out;
    if (kind == DICT && children == NODE_CHILDREN(plain))
        node = Py_NewRef(plain);
    else
        node = make_node(kind, type, NODE_KEYS(plain), kind == DICT ? NODE_AUX(plain) : Py_None,
                         children);
out:
    Py_XDECREF(layout);
    Py_XDECREF(children);
    refs_free(&values);
    return node;
}

static PyObject *visit_module(Walk *walk, int kind, PyTypeObject *type, PyObject *module) {
    /* The slow way lets a trace note that the Module was read. */
    PyObject *attributes = type->tp_getattro == PyObject_GenericGetAttr
                               ? PyObject_GenericGetDict(module, NULL)
                               : PyObject_GetAttr(module, shared.dict_name);
    if (attributes != NULL && !PyDict_Check(attributes)) Py_CLEAR(attributes);
    if (attributes == NULL) return NULL;
    PyObject *outer = walk->module;
    if (outer == NULL) walk->outermost = module;
    int outer_floats = walk->floats_are_leaves;
    walk->module = module;
    walk->floats_are_leaves = kind == OBJECT;
    PyObject *node = visit_dict(walk, kind, type, attributes);
    walk->module = outer;
    walk->floats_are_leaves = outer_floats;
    Py_DECREF(attributes);
    return node;
}

static PyObject *visit_other(Walk *walk, int kind, PyTypeObject *type, PyObject *tree) {
    PyObject *parts = PyObject_CallFunctionObjArgs(shared.split, shared.kind_numbers[kind], tree, NULL);
    if (parts == NULL) return NULL;
    PyObject *node = visit_container(walk, kind, type, ITEMS(parts)[0], ITEMS(parts)[1], ITEMS(parts)[2]);
    Py_DECREF(parts);
    return node;
}

static PyObject *visit_variable(Walk *walk, PyObject *variable) {
    PyObject *node = NULL, *settings = NULL;
    if (walk->variables == NULL && !(walk->variables = PyDict_New())) return NULL;
    PyObject *index = PyLong_FromSsize_t(walk->leaves->size);
    if (index == NULL) return NULL;
    Py_ssize_t known = PyDict_GET_SIZE(walk->variables);
    PyObject *first = PyDict_SetDefault(walk->variables, variable, index);
    if (first != NULL && PyDict_GET_SIZE(walk->variables) == known)
        node = make_node(TIE, Py_TYPE(variable), shared.empty, first, shared.empty);
    else if (first != NULL &&
             refs_push(walk->leaves, PyObject_GetAttr(variable, shared.value_name)) == 0 &&
             (settings = PyObject_GetAttr(variable, shared.settings_name)))
        node = make_node(VARIABLE, Py_TYPE(variable), shared.empty, settings, shared.one_leaf);
    Py_XDECREF(settings);
    Py_DECREF(index);
    return node;
}

static PyObject *visit_static(Walk *walk, int kind, PyObject *value) {
    double number = PyFloat_CheckExact(value) ? PyFloat_AS_DOUBLE(value) : 0;
    int is_plain = kind == ATOM && (!PyCallable_Check(value) || find_by_id(shared.stateless, value));
    if (is_plain || number < 0 || number > 0)
        return make_node(STATIC, Py_TYPE(value), shared.empty, value, shared.empty);
    if (PyErr_Occurred() || (walk->memo == NULL && !(walk->memo = PyDict_New()))) return NULL;
    return PyObject_CallFunctionObjArgs(shared.static_node, value, walk->module, walk->outermost,
                                        walk->memo, NULL);
}

/* A subclass of a namedtuple may give its instances attributes. */
static int has_attributes(PyTypeObject *type) { return type->tp_dictoffset != 0; }

static int is_chosen_leaf(Walk *walk, PyObject *tree) {
    PyObject *answer = PyObject_CallOneArg(walk->is_leaf, tree);
    int truth = answer == NULL ? -1 : PyObject_IsTrue(answer);
    Py_XDECREF(answer);
    return truth;
}

static PyObject *visit(Walk *walk, PyObject *tree) {
    int chosen = walk->is_leaf == NULL ? 0 : is_chosen_leaf(walk, tree);
    if (chosen) return chosen < 0 ? NULL : add_leaf(walk, tree);
    int kind = kind_of(tree, &walk->kinds);
    if (kind < 0) return NULL;
    if (kind < DICT) {
        if (walk->objects != NULL && kind >= ATOM &&
            PyType_HasFeature(Py_TYPE(tree), Py_TPFLAGS_HEAPTYPE) &&
            PyList_Append(walk->objects, tree) < 0)
            return NULL;
        int is_leaf = !walk->module || kind == ARRAY || (kind == FLOAT && walk->floats_are_leaves);
        return is_leaf ? add_leaf(walk, tree) : visit_static(walk, kind, tree);
    }
    if (kind == VARIABLE) return visit_variable(walk, tree);
    if (kind == PROXY || walk->depth == MAX_DEPTH) return NULL;

    PyObject *node;
    PyTypeObject *type = (PyTypeObject *)Py_NewRef(Py_TYPE(tree)); /* __class__ can be assigned. */
    walk->depth++;
    if (kind == DICT)
        node = visit_dict(walk, kind, type, tree);
    else if (kind == LIST || kind == TUPLE || (kind == NAMEDTUPLE && !has_attributes(type)))
        node = visit_container(walk, kind, type, shared.empty, Py_None, tree);
    else if (kind == MODULE || kind == OBJECT)
        node = visit_module(walk, kind, type, tree);
    else
        node = visit_other(walk, kind, type, tree);
    walk->depth--;
    Py_DECREF(type);
    return node;
}

/* Fills the empty `leaves` and gives the node. This may give up. */
PyObject *flatten_tree(PyObject *tree, PyObject *is_leaf, Refs *leaves) {
    Walk walk = {.leaves = leaves, .is_leaf = is_leaf == Py_None ? NULL : is_leaf};
    PyObject *node = visit(&walk, tree);
    Py_XDECREF(walk.variables);
    Py_XDECREF(walk.kinds);
    Py_XDECREF(walk.memo);
    return node;
}

EXPORTED(flatten) {
    if (check_count("flatten", nargs, 2) < 0) return NULL;
    PyObject *result = NULL, *list = NULL;
    Refs leaves;
    refs_init(&leaves);
    PyObject *node = flatten_tree(args[0], args[1], &leaves);
    if (node == NULL && !PyErr_Occurred())
        result = PyObject_Vectorcall(shared.flatten, args, 2, NULL);
    else if (node != NULL && (list = refs_to_list(&leaves)))
        result = PyTuple_Pack(2, list, node);
    Py_XDECREF(list);
    Py_XDECREF(node);
    refs_free(&leaves);
    return result;
}

EXPORTED(flatten_with_state) {
    if (check_count("flatten_with_state", nargs, 1) < 0) return NULL;
    PyObject *result = NULL, *list = NULL, *node = NULL;
    Refs leaves;
    refs_init(&leaves);
    Walk walk = {.leaves = &leaves};
    if ((walk.variables = PyDict_New()) && (walk.objects = PyList_New(0)))
        node = visit(&walk, args[0]);
    if (node == NULL && !PyErr_Occurred())
        result = PyObject_CallOneArg(shared.flatten_with_state, args[0]);
    else if (node != NULL && (list = refs_to_list(&leaves)))
        result = PyTuple_Pack(4, list, node, walk.variables, walk.objects);
    Py_XDECREF(list);
    Py_XDECREF(node);
    Py_XDECREF(walk.variables);
    Py_XDECREF(walk.objects);
    Py_XDECREF(walk.kinds);
    Py_XDECREF(walk.memo);
    refs_free(&leaves);
    return result;
}
