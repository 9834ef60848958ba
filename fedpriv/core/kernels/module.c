/* The kernels as a Python module; _avx2.pyi describes them. Sizes, rows and labels are checked
 * here, once: the arrays must not change during a call. */

#include <Python.h>

#include "binned.h"
#include "matrices.h"
#include "normal.h"
#include "path.h"
#include "sgd.h"

enum { WIDTHS, MODEL, X, Y, ROWS, SIZES, ARRAYS };

static bool require(bool condition, const char *otherwise) {
    if (!condition) PyErr_SetString(PyExc_ValueError, otherwise);
    return condition;
}

static size_t length(const Py_buffer *array) { return array->len / array->itemsize; }

typedef enum { INTS, FLOATS, DOUBLES } Kind;

/* A contiguous array of that kind. The caller releases it, whatever the answer. */
static bool borrow(PyObject *object, Py_buffer *array, Kind kind, bool writable) {
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    if (PyObject_GetBuffer(object, array, flags)) return false;
    if (kind == DOUBLES) return require(!strcmp(array->format, "d"), "expected float64");
    if (kind == FLOATS) return require(!strcmp(array->format, "f"), "expected float32");
    return require(!strcmp(array->format, "l") || !strcmp(array->format, "q"), "expected int64");
}

static bool check_model(const Py_buffer *arrays) {
    const int64_t *widths = arrays[WIDTHS].buf;
    size_t count = length(&arrays[WIDTHS]), unclaimed = length(&arrays[MODEL]);
    if (!require(count >= 2, "a network has inputs and classes")) return false;
    for (size_t l = 0; l < count; l++) {
        if (!require(widths[l] > 0 && widths[l] <= INT32_MAX, "a width is out of range"))
            return false;
        size_t parameters = l ? widths[l] * (widths[l - 1] + 1) : 0;
        if (!require(parameters <= unclaimed, "the model is too short")) return false;
        unclaimed -= parameters;
    }
    return require(unclaimed == 0, "the model is too long");
}

static bool check_batches(const Py_buffer *arrays, size_t *largest) {
    const int64_t *widths = arrays[WIDTHS].buf, *y = arrays[Y].buf;
    const int64_t *rows = arrays[ROWS].buf, *sizes = arrays[SIZES].buf;
    size_t classes = widths[length(&arrays[WIDTHS]) - 1], table_rows = length(&arrays[Y]);
    const Py_buffer *x = &arrays[X];
    bool fits = x->ndim == 2 && (size_t)x->shape[0] == table_rows && x->shape[1] == widths[0];
    if (!require(fits, "the table does not fit the network")) return false;
    size_t unclaimed = length(&arrays[ROWS]);
    for (size_t i = 0; i < unclaimed; i++)
        if (!require((size_t)rows[i] < table_rows, "a row is not in the table") ||
            !require(
                classes == 1 || (size_t)y[rows[i]] < classes, "a label is not among the classes"))
            return false;
    for (size_t step = 0; step < length(&arrays[SIZES]); step++) {
        size_t size = sizes[step];
        if (!require(size <= unclaimed, "the batches need more rows")) return false;
        unclaimed -= size;
        if (size > *largest) *largest = size;
    }
    return require(unclaimed == 0, "rows are left over after the batches");
}

static bool draw(PyObject *draw_noise, Py_buffer *noise, size_t size) {
    PyObject *drawn = PyObject_CallNoArgs(draw_noise);
    if (!drawn) return false;
    bool borrowed = borrow(drawn, noise, FLOATS, false);
    Py_DECREF(drawn);
    return borrowed && require(length(noise) == size, "the noise does not fit the model");
}

static bool run_steps(const Py_buffer *arrays, Rule rule, PyObject *draw_noise) {
    size_t largest = 0;
    if (!check_model(arrays) || !check_batches(arrays, &largest)) return false;
    size_t depth = length(&arrays[WIDTHS]) - 1;
    Table table = {arrays[X].buf, arrays[Y].buf, length(&arrays[Y])};
    Network *network = network_new(arrays[WIDTHS].buf, depth, arrays[MODEL].buf, table, largest);
    if (!network) return PyErr_NoMemory();
    const int64_t *batch = arrays[ROWS].buf, *sizes = arrays[SIZES].buf;
    bool going = true;
    for (size_t step = 0; going && step < length(&arrays[SIZES]); batch += sizes[step++]) {
        Py_buffer noise = {0};
        going = !PyErr_CheckSignals() &&
                (!rule.clips || draw(draw_noise, &noise, length(&arrays[MODEL])));
        if (going) {
            PyThreadState *thread = PyEval_SaveThread();
            network_step(network, rule, table, batch, sizes[step], noise.buf);
            PyEval_RestoreThread(thread);
        }
        PyBuffer_Release(&noise);
    }
    network_store(network, arrays[MODEL].buf);
    network_free(network);
    return going;
}

static PyObject *train(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given[ARRAYS], *clip_norm, *draw_noise;
    Rule rule = {0};
    if (!PyArg_ParseTuple(
            arguments, "OOOOOOfOO", &given[WIDTHS], &given[MODEL], &given[X], &given[Y],
            &given[ROWS], &given[SIZES], &rule.step_size, &clip_norm, &draw_noise))
        return NULL;
    rule.clips = clip_norm != Py_None;
    if (rule.clips) rule.clip_norm = (float)PyFloat_AsDouble(clip_norm);
    Py_buffer arrays[ARRAYS] = {0};
    bool fine = !PyErr_Occurred();
    for (int i = 0; fine && i < ARRAYS; i++)
        fine = borrow(given[i], &arrays[i], i == MODEL || i == X ? FLOATS : INTS, i == MODEL);
    fine = fine && run_steps(arrays, rule, draw_noise);
    for (int i = 0; i < ARRAYS; i++) PyBuffer_Release(&arrays[i]);
    return fine ? Py_NewRef(Py_None) : NULL;
}

enum { BINS, TARGETS, TABLE, HEAD, TABLE_SUMS, HEAD_SUMS, BINNED_ARRAYS };

static bool run_binned(const Py_buffer *arrays, Binned model) {
    const Py_buffer *bins = &arrays[BINS], *table = &arrays[TABLE], *head = &arrays[HEAD];
    if (!require(bins->ndim == 2 && table->ndim == 2 && head->ndim == 2, "expected matrices"))
        return false;
    model.table = table->buf, model.width = table->shape[1];
    model.head = head->buf, model.outputs = head->shape[0], model.units = head->shape[1];
    size_t records = bins->shape[0], lines = table->shape[0];
    bool fits = model.outputs && model.units % LANES == 0 &&
                model.width == padded(model.outputs + 2) + model.units &&
                length(&arrays[TARGETS]) == records &&
                length(&arrays[TABLE_SUMS]) == length(table) &&
                length(&arrays[HEAD_SUMS]) == length(head);
    if (!require(fits, "the arrays do not fit one another")) return false;
    const int64_t *named = bins->buf;
    const float *targets = arrays[TARGETS].buf;
    bool known = true;
    for (size_t i = 0, count = length(bins); i < count; i++) known &= (size_t)named[i] < lines;
    for (size_t i = 0; model.softmax && i < records; i++)
        known &= targets[i] >= 0 && targets[i] < model.outputs;
    if (!require(known, "a bin or a label is out of range")) return false;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = binned_sums(
        model, named, bins->shape[1], targets, records, arrays[TABLE_SUMS].buf,
        arrays[HEAD_SUMS].buf);
    PyEval_RestoreThread(thread);
    return done || PyErr_NoMemory();
}

static PyObject *add_binned(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const Kind kinds[] = {INTS, FLOATS, FLOATS, FLOATS, DOUBLES, DOUBLES};
    PyObject *given[BINNED_ARRAYS];
    Binned model = {0};
    int softmax;
    if (!PyArg_ParseTuple(
            arguments, "OOOOOOpdd", &given[BINS], &given[TARGETS], &given[TABLE], &given[HEAD],
            &given[TABLE_SUMS], &given[HEAD_SUMS], &softmax, &model.head_square, &model.clip_norm))
        return NULL;
    model.softmax = softmax;
    Py_buffer arrays[BINNED_ARRAYS] = {0};
    bool fine = true;
    for (int i = 0; fine && i < BINNED_ARRAYS; i++)
        fine = borrow(given[i], &arrays[i], kinds[i], kinds[i] == DOUBLES);
    fine = fine && run_binned(arrays, model);
    for (int i = 0; i < BINNED_ARRAYS; i++) PyBuffer_Release(&arrays[i]);
    return fine ? Py_NewRef(Py_None) : NULL;
}

enum { FIRSTS, HEADS, INPUTS, LABELS, REACH, MEANS, VARIANCES, PATH_ARRAYS };

static bool run_path(const Py_buffer *arrays, Path path) {
    const Py_buffer *firsts = &arrays[FIRSTS], *heads = &arrays[HEADS];
    if (!require(firsts->ndim == 3 && heads->ndim == 3, "expected three dimensions")) return false;
    path.firsts = firsts->buf, path.inputs = firsts->shape[0], path.units = firsts->shape[2];
    path.heads = heads->buf, path.segments = heads->shape[0], path.outputs = heads->shape[1];
    size_t records = length(&arrays[LABELS]);
    bool fits = length(firsts) && length(heads) && path.units % LANES == 0 &&
                (size_t)firsts->shape[1] == path.segments + 1 &&
                (size_t)heads->shape[2] == path.units + LANES &&
                length(&arrays[INPUTS]) == records * path.inputs &&
                length(&arrays[REACH]) == records &&
                length(&arrays[MEANS]) == records * path.units &&
                length(&arrays[VARIANCES]) == records * path.units;
    if (!require(fits, "the arrays do not fit one another")) return false;
    const int64_t *y = arrays[LABELS].buf;
    for (size_t i = 0; path.outputs > 1 && i < records; i++)
        if (!require((size_t)y[i] < path.outputs, "a label is not among the classes")) return false;
    return path_errors(
               path, arrays[INPUTS].buf, y, arrays[REACH].buf, records, arrays[MEANS].buf,
               arrays[VARIANCES].buf) ||
           PyErr_NoMemory();
}

static PyObject *errors_along(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given[PATH_ARRAYS];
    Path path = {0};
    if (!PyArg_ParseTuple(
            arguments, "OOOOOOOfff", &given[FIRSTS], &given[HEADS], &given[INPUTS], &given[LABELS],
            &given[REACH], &given[MEANS], &given[VARIANCES], &path.clip_norm, &path.walk,
            &path.noise))
        return NULL;
    Py_buffer arrays[PATH_ARRAYS] = {0};
    bool fine = true;
    for (int i = 0; fine && i < PATH_ARRAYS; i++)
        fine = borrow(given[i], &arrays[i], i == LABELS ? INTS : FLOATS, i >= MEANS);
    fine = fine && run_path(arrays, path);
    for (int i = 0; i < PATH_ARRAYS; i++) PyBuffer_Release(&arrays[i]);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *to_normal(PyObject *Py_UNUSED(module), PyObject *argument) {
    Py_buffer words = {0};
    bool fine = borrow(argument, &words, FLOATS, true) &&
                require(length(&words) % 2 == 0, "expected pairs of words");
    if (fine) box_muller(words.buf, length(&words) / 2);
    PyBuffer_Release(&words);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *to_fine_normal(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given, *wanted;
    if (!PyArg_ParseTuple(arguments, "OO", &given, &wanted)) return NULL;
    Py_buffer words = {0}, draws = {0};
    bool fine = borrow(given, &words, INTS, false) && borrow(wanted, &draws, FLOATS, true) &&
                require(length(&words) == length(&draws), "expected a word for each draw") &&
                require(length(&words) % (2 * DOUBLE_LANES) == 0, "expected whole vectors");
    if (fine) {
        PyThreadState *thread = PyEval_SaveThread();
        box_muller_in_doubles(words.buf, draws.buf, length(&words) / 2);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&words);
    PyBuffer_Release(&draws);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *allow_avx512(PyObject *Py_UNUSED(module), PyObject *allowed) {
    wide_vectors = allowed == Py_True && __builtin_cpu_supports("avx512f");
    return PyBool_FromLong(wide_vectors);
}

static PyMethodDef functions[] = {
    {"train", train, METH_VARARGS, NULL},
    {"add_binned", add_binned, METH_VARARGS, NULL},
    {"errors_along", errors_along, METH_VARARGS, NULL},
    {"to_normal", to_normal, METH_O, NULL},
    {"to_fine_normal", to_fine_normal, METH_VARARGS, NULL},
    {"allow_avx512", allow_avx512, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_avx2", .m_methods = functions};

/* This alone must run on every x86-64 processor. */
__attribute__((target("no-avx"))) PyMODINIT_FUNC PyInit__avx2(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        PyErr_SetString(PyExc_ImportError, "this processor lacks AVX2 or FMA");
        return NULL;
    }
    wide_vectors = __builtin_cpu_supports("avx512f");
    return PyModule_Create(&definition);
}
