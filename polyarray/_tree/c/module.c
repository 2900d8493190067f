/* The module's table of functions, and its link to the Python engine. */

#define IMPORTS_NUMPY
#include "accelerator.h"

Shared shared;

int check_count(const char *name, Py_ssize_t given, Py_ssize_t expected) {
    if (given == expected) return 0;
    PyErr_Format(PyExc_TypeError, "%s takes %zd arguments", name, expected);
    return -1;
}

static int borrow(PyObject **slot, PyObject *module, const char *name) {
    Py_XSETREF(*slot, PyObject_GetAttrString(module, name));
    return *slot == NULL;
}

static EXPORTED(connect) {
    if (check_count("connect", nargs, 4) < 0) return NULL;
    PyObject *kinds = args[0], *nodes = args[1], *engine = args[2], *loans = args[3];
    if (borrow(&shared.kinds, kinds, "kinds") || borrow(&shared.kind_of, kinds, "kind_of") ||
        borrow(&shared.split, nodes, "split") || borrow(&shared.join, nodes, "join") ||
        borrow(&shared.stateless, nodes, "stateless") || borrow(&shared.loans, loans, "loans") ||
        borrow(&shared.sort_keys, nodes, "sort_keys") ||
        borrow(&shared.split_model, nodes, "split_model") ||
        borrow(&shared.static_node, nodes, "static_node") ||
        borrow(&shared.rebuilt_static, nodes, "rebuilt_static") ||
        borrow(&shared.flatten, engine, "flatten") ||
        borrow(&shared.flatten_with_state, engine, "flatten_with_state") ||
        borrow(&shared.unflatten, engine, "unflatten") || borrow(&shared.match, engine, "match"))
        return NULL;
    Py_RETURN_NONE;
}

#define ENTRY(name) {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, NULL}
static PyMethodDef functions[] = {
    ENTRY(connect),   ENTRY(flatten), ENTRY(flatten_with_state),
    ENTRY(unflatten), ENTRY(apply),   ENTRY(match),
    ENTRY(gather),    ENTRY(stack),   ENTRY(are_alike),
    ENTRY(describe),  ENTRY(scatter), ENTRY(ravel),
    ENTRY(fits),      ENTRY(write_row), ENTRY(private_copy),
    ENTRY(flatten_like), ENTRY(holds), ENTRY(repeat), ENTRY(copy_blocks),
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "polyarray._tree._accelerator", .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__accelerator(void) {
    import_array();
    for (int kind = 0; kind < KIND_COUNT; kind++)
        if (!(shared.kind_numbers[kind] = PyLong_FromLong(kind))) return NULL;
    if (!(shared.value_name = PyUnicode_InternFromString("_value")) ||
        !(shared.settings_name = PyUnicode_InternFromString("_settings")) ||
        !(shared.filled_name = PyUnicode_InternFromString("_filled_")) ||
        !(shared.dtype_name = PyUnicode_InternFromString("dtype")) ||
        !(shared.shape_name = PyUnicode_InternFromString("shape")) ||
        !(shared.aval_name = PyUnicode_InternFromString("aval")) ||
        !(shared.exchange_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__")) ||
        !(shared.empty = PyTuple_New(0)) || !(shared.one_leaf = PyTuple_Pack(1, Py_None)))
        return NULL;
    return PyModule_Create(&definition);
}
