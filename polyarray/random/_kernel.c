/* The draws of _draws.py, for host memory. */

#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <math.h>
#include <numpy/arrayobject.h>
#include <stdint.h>

/* Where the loader can choose, each loop is also built for wider vectors. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

#define INLINE NPY_FINLINE

/* A smaller draw takes less time than handing the interpreter to another thread. */
#define RELEASES_THE_LOCK 16384

typedef struct {
    uint32_t x0, x1;
} Words;

/* _threefry.py */

INLINE Words mix(Words x, int distance) {
    x.x0 += x.x1;
    x.x1 = (x.x1 << distance | x.x1 >> (32 - distance)) ^ x.x0;
    return x;
}

INLINE Words odd_group(Words x) { return mix(mix(mix(mix(x, 13), 15), 26), 6); }
INLINE Words even_group(Words x) { return mix(mix(mix(mix(x, 17), 29), 16), 24); }
INLINE Words add(Words x, uint32_t a, uint32_t b) { return (Words){x.x0 + a, x.x1 + b}; }

INLINE Words threefry(Words key, uint32_t counter) {
    uint32_t k0 = key.x0, k1 = key.x1, k2 = k0 ^ k1 ^ 0x1BD11BDA;
    Words x = add(key, 0, counter);
    x = add(odd_group(x), k1, k2 + 1);
    x = add(even_group(x), k2, k0 + 2);
    x = add(odd_group(x), k0, k1 + 3);
    x = add(even_group(x), k1, k2 + 4);
    return add(odd_group(x), k2, k0 + 5);
}

/* _quantiles.py */

static const float CENTRE[] = {2.81022636e-08f,  3.43273939e-07f, -3.5233877e-06f,
                               -4.39150654e-06f, 0.00021858087f,  -0.00125372503f,
                               -0.00417768164f,  0.246640727f,    1.50140941f};
static const float TAILS[] = {-0.000200214257f, 0.000100950558f, 0.00134934322f,
                              -0.00367342844f,  0.00573950773f,  -0.0076224613f,
                              0.00943887047f,   1.00167406f,     2.83297682f};

INLINE float polynomial(const float *coefficients, float x) {
    float total = coefficients[0];
    for (int i = 1; i < 9; i++) total = total * x + coefficients[i];
    return total;
}

INLINE float normal32(float unit) {
    float x = unit * 2 + (0x1p-24f - 1);
    float w = -logf(1 - x * x); /* Faster than log1pf, and the polynomials can't tell. */
    float slope = w < 5 ? polynomial(CENTRE, w - 2.5f) : polynomial(TAILS, sqrtf(w) - 3);
    return slope * x * 1.41421356f;
}

/* _draws.py. Each function fills one key's row. Its operand has a `step` of 0 or 1. */

#define ROW(name) \
    void name(Words key, const uint32_t *operand, size_t step, void *out, size_t count)
typedef ROW(Row);

VECTORIZED static ROW(words) {
    for (size_t i = 0; i < count; i++) {
        Words x = threefry(key, (uint32_t)i);
        ((uint32_t *)out)[2 * i] = x.x0;
        ((uint32_t *)out)[2 * i + 1] = x.x1;
    }
}

static ROW(folded) {
    for (size_t i = 0; i < count; i++) ((Words *)out)[i] = threefry(key, operand[i * step]);
}

VECTORIZED static ROW(uniform) {
    for (size_t i = 0; i < count; i++) {
        Words x = threefry(key, (uint32_t)i);
        ((float *)out)[i] = (float)(int32_t)((x.x0 ^ x.x1) >> 9) * 0x1p-23f;
    }
}

static ROW(normal) {
    uniform(key, operand, step, out, count);
    for (size_t i = 0; i < count; i++) ((float *)out)[i] = normal32(((float *)out)[i]);
}

INLINE uint32_t scale(Words x, uint64_t span) {
    return span ? (uint32_t)((x.x0 * span + (x.x1 * span >> 32)) >> 32) : x.x0;
}

VECTORIZED static ROW(offset) {
    uint32_t *offsets = out, span = operand[0];
    if (step)
        for (size_t i = 0; i < count; i++)
            offsets[i] = scale(threefry(key, (uint32_t)i), operand[i]);
    else
        for (size_t i = 0; i < count; i++) offsets[i] = scale(threefry(key, (uint32_t)i), span);
}

/* The module */

static PyArrayObject *as_words(PyObject *array) {
    return (PyArrayObject *)PyArray_FROM_OTF(array, NPY_UINT32, NPY_ARRAY_IN_ARRAY);
}

static int refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return -1;
}

static int fill_rows(Row *row, size_t width, PyArrayObject *keys, PyArrayObject *operand,
                     PyArrayObject *out) {
    size_t rows = PyArray_SIZE(keys) / 2, bytes = PyArray_NBYTES(out);
    if (!bytes) return 0;
    if (!rows || bytes % (rows * width)) return refuse("the result needs a row for each key");
    size_t count = bytes / (rows * width), given = operand ? (size_t)PyArray_SIZE(operand) : rows;
    if (given != rows && given != rows * count)
        return refuse("the operand needs a value for each key, or for each element");
    const Words *pairs = PyArray_DATA(keys);
    const uint32_t *values = operand ? PyArray_DATA(operand) : NULL;
    PyThreadState *thread = rows * count >= RELEASES_THE_LOCK ? PyEval_SaveThread() : NULL;
    for (size_t i = 0; i < rows; i++)
        row(pairs[i], values ? values + i * (given / rows) : NULL, given != rows,
            PyArray_BYTES(out) + i * count * width, count);
    if (thread) PyEval_RestoreThread(thread);
    return 0;
}

/* Takes the keys, the operand and the result, each element of which is `width` bytes. */
static PyObject *fill(Row *row, size_t width, int has_operand, PyObject *const *args,
                      Py_ssize_t nargs) {
    PyArrayObject *keys = NULL, *operand = NULL;
    int status = -1;
    if (nargs != 3 || !PyArray_Check(args[2]) || !PyArray_ISCARRAY((PyArrayObject *)args[2]))
        refuse("expected keys, an operand and a writable array in C order");
    else if ((keys = as_words(args[0])) && (!has_operand || (operand = as_words(args[1]))))
        status = fill_rows(row, width, keys, operand, (PyArrayObject *)args[2]);
    Py_XDECREF(keys);
    Py_XDECREF(operand);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

#define EXPORT(name, element, has_operand)                                                \
    static PyObject *py_##name(PyObject *self, PyObject *const *args, Py_ssize_t nargs) { \
        return fill(name, sizeof(element), has_operand, args, nargs);                     \
    }
EXPORT(words, Words, 0)
EXPORT(folded, Words, 1)
EXPORT(uniform, float, 0)
EXPORT(normal, float, 0)
EXPORT(offset, uint32_t, 1)

#define ENTRY(name) {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, NULL}
static PyMethodDef functions[] = {
    ENTRY(words), ENTRY(folded), ENTRY(uniform), ENTRY(normal), ENTRY(offset), {NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "polyarray.random._kernel", .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__kernel(void) {
    import_array();
    return PyModule_Create(&definition);
}
