/* The hot path of scopes, counters and inferences. _twin.py is the same in Python, and documents each function.
 *
 * The GIL guards all state. Nothing between reading and writing it may call into Python.
 * Functions that return a pointer fail with NULL, and those that return an int with -1, an exception set.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>
#include <time.h>

/* Later headers count on None being immortal, which it is not in 3.11, where the same binary must run. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

enum { OFF, ON, ASLEEP };
enum { NO_EPOCH = 0, NO_TRACK = 0 };

typedef struct { int64_t start, duration; uint32_t track, label; } Row; /* records.tables.SCOPES */
typedef struct { int64_t start; uint32_t track, epoch; } Entry;

static int mode = OFF;
static uint32_t epoch = 1; /* Changes when a profile begins or ends: older entries and tracks are stale. */
static Row *rows;
static Py_ssize_t row_count, capacity, lost, unfinished;
static PyObject *by_name, *find_scope, *find_track, *decorate, *wake, *as_number;
static PyObject *modules, *asyncio_name, *get_running_loop;
static _Thread_local struct { uint32_t track, epoch; } this_thread;

static inline int64_t now(void) {
    struct timespec time;
#ifdef __APPLE__
    clock_gettime(CLOCK_UPTIME_RAW, &time); /* The clock of time.monotonic_ns there. */
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int call_wake(void) {
    PyObject *result = PyObject_CallNoArgs(wake);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int in_event_loop(void) {
    if (!get_running_loop) {
        PyObject *asyncio = PyDict_GetItem(modules, asyncio_name);
        if (!asyncio) return 0;
        if (!(get_running_loop = PyObject_GetAttrString(asyncio, "_get_running_loop"))) {
            PyErr_Clear(); /* It is still being imported. */
            return 0;
        }
    }
    PyObject *loop = PyObject_CallNoArgs(get_running_loop);
    Py_XDECREF(loop);
    return loop ? loop != Py_None : -1;
}

static int current_track(uint32_t *track) {
    int in_loop = in_event_loop();
    if (in_loop < 0) return -1;
    if (!in_loop && this_thread.epoch == epoch) {
        *track = this_thread.track;
        return 0;
    }
    uint32_t asked_in = epoch;
    PyObject *number = PyObject_CallNoArgs(find_track);
    if (!number) return -1;
    *track = (uint32_t)PyLong_AsUnsignedLongMask(number);
    Py_DECREF(number);
    if (!in_loop) this_thread.track = *track, this_thread.epoch = asked_in;
    return 0;
}

/* Scopes */

typedef struct {
    PyObject_HEAD
    PyObject *name;
    PyObject *bound[2]; /* __enter__ and __exit__, bound once, in the scope that is kept for its name. */
    uint32_t label;
    Py_ssize_t depth, room;
    Entry *entries, first_entry;
} Scope;

enum { REFERENCES_WHEN_UNUSED = 3 }; /* by_name and its two bound methods */
static PyTypeObject *scope_type;

static int make_room(Scope *self) {
    Entry *entries = PyMem_Malloc(2 * self->room * sizeof(Entry));
    if (!entries) return PyErr_NoMemory(), -1;
    memcpy(entries, self->entries, self->depth * sizeof(Entry));
    if (self->entries != &self->first_entry) PyMem_Free(self->entries);
    self->entries = entries;
    self->room *= 2;
    return 0;
}

static PyObject *scope_enter(PyObject *object, PyObject *unused) {
    Scope *self = (Scope *)object;
    Entry entry = {0, NO_TRACK, NO_EPOCH};
    if (mode == ASLEEP && call_wake() < 0) return NULL;
    if ((mode == ON || self->depth) && current_track(&entry.track) < 0) return NULL;
    if (self->depth == self->room && make_room(self) < 0) return NULL;
    if (mode == ON) {
        unfinished++;
        entry.epoch = epoch;
        entry.start = now();
    }
    self->entries[self->depth++] = entry;
    Py_RETURN_NONE;
}

/* Of several entries into one object, put the one that the caller is leaving on top. */
static int raise_own_entry(Scope *self) {
    uint32_t track;
    if (current_track(&track) < 0) return -1;
    for (Py_ssize_t at = self->depth - 1; at >= 0; at--) {
        Entry entry = self->entries[at];
        if (entry.track == track || entry.track == NO_TRACK) {
            memmove(self->entries + at, self->entries + at + 1, (self->depth - 1 - at) * sizeof(Entry));
            self->entries[self->depth - 1] = entry;
            break;
        }
    }
    return 0;
}

static PyObject *scope_exit(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
    Scope *self = (Scope *)object;
    if (self->depth > 1 && raise_own_entry(self) < 0) return NULL;
    if (!self->depth) Py_RETURN_NONE;
    Entry entry = self->entries[--self->depth];
    if (entry.epoch == epoch) {
        unfinished--;
        if (row_count < capacity)
            rows[row_count++] = (Row){entry.start, now() - entry.start, entry.track, self->label};
        else
            lost++;
    }
    Py_RETURN_NONE;
}

static PyMethodDef scope_methods[] = {
    {"__enter__", scope_enter, METH_NOARGS},
    {"__exit__", (PyCFunction)(void (*)(void))scope_exit, METH_FASTCALL},
    {NULL},
};

static Scope *new_scope(PyObject *name, uint32_t label) {
    Scope *self = (Scope *)PyType_GenericAlloc(scope_type, 0);
    if (!self) return NULL;
    self->name = Py_NewRef(name);
    self->label = label;
    self->entries = &self->first_entry;
    self->room = 1;
    return self;
}

static void scope_dealloc(PyObject *object) {
    Scope *self = (Scope *)object;
    if (self->entries != &self->first_entry) PyMem_Free(self->entries);
    Py_DECREF(self->name);
    PyObject_Free(object);
    Py_DECREF((PyObject *)scope_type);
}

static PyObject *scope_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "O:scope", &function)) return NULL;
    return PyObject_CallFunctionObjArgs(decorate, ((Scope *)self)->name, function, NULL);
}

static PyObject *make_scope(PyObject *module, PyObject *arguments) {
    PyObject *name;
    unsigned int label;
    if (!PyArg_ParseTuple(arguments, "UI", &name, &label)) return NULL;
    Scope *self = new_scope(name, label);
    for (int i = 0; self && i < 2; i++)
        if (!(self->bound[i] = PyCFunction_NewEx(&scope_methods[i], (PyObject *)self, NULL))) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *scope(PyObject *module, PyObject *name) {
    PyObject *found = PyUnicode_CheckExact(name) ? PyDict_GetItemWithError(by_name, name) : NULL;
    if (found && !((Scope *)found)->depth && Py_REFCNT(found) == REFERENCES_WHEN_UNUSED) return Py_NewRef(found);
    found = found ? Py_NewRef(found) : PyObject_CallFunctionObjArgs(find_scope, name, NULL);
    if (!found || !Py_IS_TYPE(found, scope_type)) return found;
    Scope *fresh = new_scope(((Scope *)found)->name, ((Scope *)found)->label);
    Py_DECREF(found);
    return (PyObject *)fresh;
}

/* Binding __enter__ and __exit__ is most of what a `with` costs. This descriptor skips it where it can. */

typedef struct { PyObject_HEAD PyObject *unbound; int index; } Binder;

static PyObject *binder_get(PyObject *object, PyObject *instance, PyObject *type) {
    Binder *self = (Binder *)object;
    if (!instance || !Py_IS_TYPE(instance, scope_type)) return Py_NewRef(self->unbound);
    PyObject *bound = ((Scope *)instance)->bound[self->index];
    return bound ? Py_NewRef(bound) : PyCFunction_NewEx(&scope_methods[self->index], instance, NULL);
}

/* Counters and gauges */

typedef struct { PyObject_HEAD double value; } Cell;

static int read_number(PyObject *given, double *number, int finite) {
    if (PyLong_CheckExact(given) || PyFloat_CheckExact(given)) {
        *number = PyLong_CheckExact(given) ? PyLong_AsDouble(given) : PyFloat_AsDouble(given);
        if (isfinite(*number) && !(*number == -1 && PyErr_Occurred())) return 0;
        PyErr_Clear();
    }
    PyObject *checked = PyObject_CallFunctionObjArgs(as_number, given, finite ? Py_True : Py_False, NULL);
    if (!checked) return -1;
    *number = PyFloat_AsDouble(checked);
    Py_DECREF(checked);
    return 0;
}

static PyObject *tally_add(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    double amount = 1;
    if (count > 1) return PyErr_Format(PyExc_TypeError, "add() takes one number, not %zd", count);
    if (count && read_number(arguments[0], &amount, 1) < 0) return NULL;
    if (mode == ASLEEP && call_wake() < 0) return NULL;
    if (mode == ON) ((Cell *)self)->value += amount;
    Py_RETURN_NONE;
}

static PyObject *level_set(PyObject *self, PyObject *given) {
    double value;
    if (read_number(given, &value, 0) < 0 || (mode == ASLEEP && call_wake() < 0)) return NULL;
    ((Cell *)self)->value = value;
    Py_RETURN_NONE;
}

/* Inferences */

typedef struct __attribute__((packed)) {
    int64_t start, duration;
    uint32_t track, network;
    int64_t number;
    uint8_t profiled;
    uint32_t shape;
    int64_t size;
} Run; /* records.tables.INFERENCES */

typedef struct {
    PyObject_HEAD
    Run *runs;
    Py_ssize_t waiting, room, most, lost;
    long long next_number, count, plain_track;
    uint32_t network;
} RunLog;

enum { NO_INFERENCE = -1 };

static long long keep_run(RunLog *self, int64_t start, int64_t end, uint32_t track, int profiled,
                          uint32_t shape, int64_t size) {
    self->count++;
    if (self->waiting == self->room && self->room < self->most) {
        Run *runs = realloc(self->runs, (2 * self->room + 1) * sizeof(Run));
        if (runs) self->runs = runs, self->room = 2 * self->room + 1;
    }
    if (self->waiting == self->room || self->waiting >= self->most) return self->lost++, NO_INFERENCE;
    self->runs[self->waiting++] =
        (Run){start, end - start, track, self->network, self->next_number, profiled, shape, size};
    return self->next_number++;
}

static PyObject *log_time_run(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    if (count != 4 || !PyTuple_CheckExact(given[1]) || !PyDict_CheckExact(given[2]) || !PyTuple_Check(given[3]) ||
        PyTuple_Size(given[3]) != 2)
        return PyErr_Format(PyExc_TypeError, "time_run() takes a function, a tuple, a dict, and a shape's id and size");
    long long shape = PyLong_AsLongLong(PyTuple_GetItem(given[3], 0));
    long long size = PyLong_AsLongLong(PyTuple_GetItem(given[3], 1));
    if ((shape < 0 || size < 0) && PyErr_Occurred()) return NULL;
    uint32_t track;
    long long start = now();
    PyObject *outputs = PyObject_Call(given[0], given[1], given[2]), *recorded = NULL;
    long long end = now();
    if (outputs && current_track(&track) == 0) {
        if (track == ((RunLog *)self)->plain_track)
            return keep_run((RunLog *)self, start, end, track, 0, shape, size), outputs;
        recorded = PyObject_CallMethod(self, "_record_timed", "LLLL", start, end, shape, size);
    }
    if (!recorded) Py_CLEAR(outputs);
    Py_XDECREF(recorded);
    return outputs;
}

static PyObject *log_keep(PyObject *self, PyObject *arguments) {
    long long start, end, size;
    unsigned int track, shape;
    int profiled;
    if (!PyArg_ParseTuple(arguments, "LLIpIL", &start, &end, &track, &profiled, &shape, &size)) return NULL;
    return PyLong_FromLongLong(keep_run((RunLog *)self, start, end, track, profiled, shape, size));
}

static PyObject *log_take(PyObject *object, PyObject *unused) {
    RunLog *self = (RunLog *)object;
    PyObject *taken = PyBytes_FromStringAndSize((char *)self->runs, self->waiting * sizeof(Run));
    if (!taken) return NULL;
    Py_ssize_t were_lost = self->lost;
    self->waiting = self->lost = 0;
    return Py_BuildValue("Nn", taken, were_lost);
}

static PyObject *log_restart(PyObject *object, PyObject *arguments) {
    RunLog *self = (RunLog *)object;
    if (!PyArg_ParseTuple(arguments, "In", &self->network, &self->most)) return NULL;
    self->next_number = self->count = self->waiting = self->lost = 0;
    Py_RETURN_NONE;
}

static void log_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    free(((RunLog *)self)->runs);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef log_methods[] = {
    {"time_run", (PyCFunction)(void (*)(void))log_time_run, METH_FASTCALL},
    {"_keep", log_keep, METH_VARARGS},
    {"_take", log_take, METH_NOARGS},
    {"_restart", log_restart, METH_VARARGS},
    {NULL},
};

static PyMemberDef log_members[] = {
    {"inferences", T_LONGLONG, offsetof(RunLog, count), READONLY},
    {"_plain_track", T_LONGLONG, offsetof(RunLog, plain_track)},
    {NULL},
};

/* Control */

static PyObject *bind(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O!OOOOO", &PyDict_Type, &by_name, &find_scope, &find_track, &decorate,
                          &wake, &as_number))
        return NULL;
    Py_INCREF(arguments); /* It keeps them all alive, for good. */
    Py_RETURN_NONE;
}

static PyObject *set_mode(PyObject *module, PyObject *arguments) {
    return PyArg_ParseTuple(arguments, "i", &mode) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *reset(PyObject *module, PyObject *arguments) {
    Py_ssize_t wanted;
    if (!PyArg_ParseTuple(arguments, "n", &wanted)) return NULL;
    free(rows);
    rows = wanted > 0 ? calloc(wanted, sizeof(Row)) : NULL; /* Pages cost nothing until they are used. */
    capacity = rows ? wanted : 0;
    row_count = lost = unfinished = 0;
    epoch++;
    Py_RETURN_NONE;
}

static PyObject *take(PyObject *module, PyObject *unused) {
    PyObject *taken = PyBytes_FromStringAndSize((char *)rows, row_count * sizeof(Row));
    if (!taken) return NULL;
    Py_ssize_t were_lost = lost;
    row_count = lost = 0;
    return Py_BuildValue("Nn", taken, were_lost);
}

static PyObject *count_unfinished(PyObject *module, PyObject *unused) { return PyLong_FromSsize_t(unfinished); }

static PyMethodDef functions[] = {
    {"scope", scope, METH_O,
     "scope($module, name, /)\n--\n\nTime a `with` block, or each call of a decorated function, under `name`."},
    {"make_scope", make_scope, METH_VARARGS},
    {"bind", bind, METH_VARARGS},
    {"set_mode", set_mode, METH_VARARGS},
    {"reset", reset, METH_VARARGS},
    {"take", take, METH_NOARGS},
    {"count_unfinished", count_unfinished, METH_NOARGS},
    {NULL},
};

static PyMethodDef tally_methods[] = {{"add", (PyCFunction)(void (*)(void))tally_add, METH_FASTCALL}, {NULL}};
static PyMethodDef level_methods[] = {{"set", level_set, METH_O}, {NULL}};
static PyMemberDef scope_members[] = {{"_name", T_OBJECT, offsetof(Scope, name), READONLY}, {NULL}};
static PyMemberDef cell_members[] = {{"_value", T_DOUBLE, offsetof(Cell, value)}, {NULL}};

#define SPEC(name, type, flags, ...) \
    &(PyType_Spec){"layerscope.recorder._native." name, sizeof(type), 0, flags, (PyType_Slot[]){__VA_ARGS__, {0}}}

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **kept) {
    *kept = (PyTypeObject *)PyType_FromSpec(spec);
    return *kept ? PyModule_AddType(module, *kept) : -1;
}

static int add_types(PyObject *module) {
    PyTypeObject *binder_type, *other_type;
    const unsigned closed = Py_TPFLAGS_DISALLOW_INSTANTIATION, open = Py_TPFLAGS_BASETYPE;
    if (add_type(module, SPEC("Scope", Scope, closed, {Py_tp_dealloc, scope_dealloc}, {Py_tp_call, scope_call},
                              {Py_tp_members, scope_members}), &scope_type) ||
        add_type(module, SPEC("Binder", Binder, closed, {Py_tp_descr_get, binder_get}), &binder_type) ||
        add_type(module, SPEC("Tally", Cell, open, {Py_tp_methods, tally_methods}, {Py_tp_members, cell_members}), &other_type) ||
        add_type(module, SPEC("Level", Cell, open, {Py_tp_methods, level_methods}, {Py_tp_members, cell_members}), &other_type) ||
        add_type(module, SPEC("RunLog", RunLog, open, {Py_tp_dealloc, log_dealloc}, {Py_tp_methods, log_methods},
                              {Py_tp_members, log_members}), &other_type))
        return -1;
    for (int i = 0; i < 2; i++) {
        Binder *binder = (Binder *)PyType_GenericAlloc(binder_type, 0);
        if (!binder || !(binder->unbound = PyDescr_NewMethod(scope_type, &scope_methods[i]))) return -1;
        binder->index = i;
        if (PyObject_SetAttrString((PyObject *)scope_type, scope_methods[i].ml_name, (PyObject *)binder)) return -1;
    }
    return 0;
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "layerscope.recorder._native", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    modules = Py_NewRef(PyImport_GetModuleDict());
    asyncio_name = PyUnicode_InternFromString("_asyncio");
    if (module && (!asyncio_name || add_types(module) < 0)) Py_CLEAR(module);
    return module;
}
