/* Copies between a framework's arrays in host memory, which it describes through DLPack's table of
 * C functions. A call into the framework for each array would take longer than a small copy. */

#include "accelerator.h"

/* The layouts of DLPack 1.x, as far as they are read here. */
typedef struct {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t offset;
} Tensor;

typedef struct {
    uint32_t major, minor;
    void *older, *unused[3];
    int (*describe)(void *array, Tensor *out);
} Exchange;

enum { HOST_DEVICE = 1, COMPLEX = 5, LARGE = 1 << 20 };

typedef struct {
    char *start;
    size_t size;
} Block;

/* Most lists hold one type, so this remembers the last. */
typedef struct {
    PyTypeObject *type;
    const Exchange *exchange;
} Reader;

static int describe(Reader *reader, PyObject *array, Tensor *tensor) {
    if (Py_TYPE(array) != reader->type) {
        PyObject *capsule = _PyType_Lookup(reader->type = Py_TYPE(array), shared.exchange_name);
        int is_valid = PyCapsule_IsValid(capsule, "dlpack_exchange_api");
        reader->exchange = is_valid ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    }
    const Exchange *exchange = reader->exchange;
    if (exchange == NULL || exchange->major != 1 || exchange->describe == NULL) return 0;
    if (exchange->describe(array, tensor) == 0) return 1;
    PyErr_Clear(); /* It has no memory of its own, or no dtype of DLPack's. */
    return 0;
}

/* Tells whether an array is one run of bytes in host memory. */
static int read_block(Reader *reader, PyObject *array, Tensor *tensor, Block *block) {
    if (!describe(reader, array, tensor) || tensor->device_type != HOST_DEVICE ||
        tensor->data == NULL || tensor->code == COMPLEX || tensor->bits % 8 || tensor->lanes != 1)
        return 0;
    int64_t count = 1;
    for (int axis = tensor->rank - 1; axis >= 0; count *= tensor->shape[axis--])
        if (tensor->strides != NULL && tensor->shape[axis] != 1 && tensor->strides[axis] != count)
            return 0;
    *block = (Block){tensor->data + tensor->offset, (size_t)count * (tensor->bits / 8)};
    return 1;
}

/* Tells whether `source` has the dtype of `target`, and its shape after `skipped` axes. */
static int fits(const Tensor *target, int skipped, const Tensor *source) {
    int is_same = target->code == source->code && target->bits == source->bits &&
                  target->rank - skipped == source->rank;
    for (int axis = 0; is_same && axis < source->rank; axis++)
        is_same = target->shape[axis + skipped] == source->shape[axis];
    return is_same;
}

/* These give each of `count` sources a place, and tell whether all fit. */
static int read_pairs(PyObject *targets, PyObject **sources, Py_ssize_t count, Block *to, Block *from) {
    Reader first = {NULL, NULL}, second = first;
    Tensor target, source;
    int is_good = PyList_GET_SIZE(targets) == count;
    for (Py_ssize_t i = 0; is_good && i < count; i++)
        is_good = read_block(&first, PyList_GET_ITEM(targets, i), &target, &to[i]) &&
                  read_block(&second, sources[i], &source, &from[i]) && fits(&target, 0, &source);
    return is_good;
}

static int read_rows(PyObject *stack, PyObject **sources, Py_ssize_t count, Block *to, Block *from) {
    Reader reader = {NULL, NULL};
    Tensor target, source;
    Block whole;
    int is_good = read_block(&reader, stack, &target, &whole) && target.rank > 0 && target.shape[0] == count;
    for (Py_ssize_t i = 0; is_good && i < count; i++) {
        is_good = read_block(&reader, sources[i], &source, &from[i]) && fits(&target, 1, &source);
        if (is_good) to[i] = (Block){whole.start + i * from[i].size, from[i].size};
    }
    return is_good;
}

static int by_start(const void *first, const void *second) {
    const char *a = ((const Block *)first)->start, *b = ((const Block *)second)->start;
    return (a > b) - (a < b);
}

static int are_apart(Block *blocks, Py_ssize_t count) {
    qsort(blocks, count, sizeof *blocks, by_start);
    for (Py_ssize_t i = 1; i < count; i++)
        if (blocks[i - 1].start + blocks[i - 1].size > blocks[i].start) return 0;
    return 1;
}

/* Takes (targets, sources), and does `copy_blocks` of backend/_blocks.py. */
EXPORTED(copy_blocks) {
    if (check_count("copy_blocks", nargs, 2) < 0) return NULL;
    if (!PyList_Check(args[1])) return PyErr_Format(PyExc_TypeError, "copy_blocks takes a list");
    Py_ssize_t count = PyList_GET_SIZE(args[1]);
    PyObject **sources = PySequence_Fast_ITEMS(args[1]);
    Block *to = PyMem_New(Block, 4 * count), *from = to + count, *sorted = from + count;
    if (to == NULL) return PyErr_NoMemory();
    int is_good = PyList_Check(args[0]) ? read_pairs(args[0], sources, count, to, from) &&
                                              are_apart(memcpy(sorted, to, 2 * count * sizeof *to), 2 * count)
                                        : read_rows(args[0], sources, count, to, from);
    size_t total = 0;
    for (Py_ssize_t i = 0; is_good && i < count; i++) total += to[i].size;
    for (Py_ssize_t i = 0; is_good && total < LARGE && i < count; i++)
        memmove(to[i].start, from[i].start, to[i].size);
    PyMem_Free(to);
    return total < LARGE ? PyBool_FromLong(is_good) : Py_NewRef(Py_None);
}
