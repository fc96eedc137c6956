/* Samples every thread's Python stack on Linux, from a thread that never takes the GIL.
 *
 * A sampler that needs the GIL gets it when the program next releases it, so it charges Python code's time to
 * the next NumPy or I/O call. This one reads the interpreter's memory while the program runs on. It writes
 * nothing there, and it reads through the kernel, so a stale pointer is a failed read and not a crash.
 *
 * native.py finds the offsets of the interpreter's fields, and is the only user of this module.
 * `lock` guards all state that both the sampling thread and Python's threads use.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Every CPython exports this, though it is outside the limited API. It only reads a pointer. */
extern PyThreadState *PyInterpreterState_ThreadHead(PyInterpreterState *);

enum {
    MOST_FRAMES = 1024, MOST_THREADS = 1024, MOST_CHARACTERS = 512, MOST_WAITING_BYTES = 8 << 20,
    OBJECT_BYTES = 256, PAGE_BYTES = 4096, ID_SLOTS = 1 << 16, WALK_ATTEMPTS = 12, WALKS_TO_AGREE = 5,
    USUAL_COST_NS = 100000, /* If a sample costs more than this, samples become rarer in proportion. */
};
#define SECOND INT64_C(1000000000)
#define FIELD(type, bytes, offset) ({ type value; memcpy(&value, (bytes) + (offset), sizeof value); value; })

typedef struct __attribute__((packed)) { /* records.tables.STACK_SAMPLES */
    int64_t start, duration;
    uint32_t track, stack;
    uint8_t running, took_gil;
} Row;
typedef struct { uint32_t id, parent, function; } Stack;
typedef struct { uint32_t id, line, name_bytes, name_width, file_bytes, file_width; } Function; /* then both texts */
typedef struct { char *bytes; size_t used, room; } Buffer;
typedef struct { struct { uint64_t key; uint32_t id; } slots[ID_SLOTS]; uint32_t used, last_id; } Ids;
typedef struct {
    uintptr_t state, root_frame;
    pid_t tid;
    int stat_file, seen;
    int64_t cpu_ns;
    Row row; /* The latest sample. It grows for as long as the thread does not run. */
} Thread;

static struct { int thread_id, thread_frame, cframe_frame, frame_code, frame_previous, code_name, code_file,
                code_line, ascii_text, other_text; } at; /* native.Layout */
static PyInterpreterState *interpreter;
static uintptr_t code_type;
static pthread_mutex_t lock;
static pthread_cond_t changed;
static pthread_t sampler;
static enum { STOPPED, STARTING, SAMPLING, STOPPING } phase;
static pid_t pid;
static int64_t period_ns, lost;
static Buffer rows, new_stacks, new_functions;
static Ids *function_ids, *stack_ids;
static Thread threads[MOST_THREADS];
static int thread_count;

static int64_t read_clock(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * SECOND + time.tv_nsec;
}

static int copy(void *to, uintptr_t from, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)from, size};
    return process_vm_readv(pid, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

static int append(Buffer *buffer, const void *bytes, size_t size) {
    if (buffer->used + size > buffer->room) {
        size_t room = 2 * (buffer->used + size);
        char *grown = buffer->used + size > MOST_WAITING_BYTES ? NULL : realloc(buffer->bytes, room);
        if (!grown) return 0;
        buffer->bytes = grown, buffer->room = room;
    }
    memcpy(buffer->bytes + buffer->used, bytes, size);
    buffer->used += size;
    return 1;
}

/* Naming functions and stacks */

static uint64_t mix(uint64_t value) {
    value *= UINT64_C(0x9E3779B97F4A7C15);
    return value ^ value >> 32;
}

/* Where the id of `key` is kept; it is 0 for a new key. A full table is emptied, so that memory stays flat. */
static uint32_t *id_of(Ids *ids, uint64_t key) {
    if (ids->used >= ID_SLOTS * 3 / 4) memset(ids->slots, 0, sizeof ids->slots), ids->used = 0;
    size_t slot = mix(key) % ID_SLOTS;
    while (ids->slots[slot].id && ids->slots[slot].key != key) slot = (slot + 1) % ID_SLOTS;
    ids->slots[slot].key = key;
    return &ids->slots[slot].id;
}

static int copy_text(uintptr_t string, char *to, uint32_t *bytes, uint32_t *width) {
    struct { uintptr_t references, type, length, hash; unsigned interned : 2, width : 3, compact : 1, ascii : 1; } head;
    if (!copy(&head, string, sizeof head) || head.type != (uintptr_t)&PyUnicode_Type || !head.compact) return 0;
    if (head.width != 1 && head.width != 2 && head.width != 4) return 0;
    *width = head.width;
    *bytes = (head.length < MOST_CHARACTERS ? head.length : MOST_CHARACTERS) * head.width;
    return copy(to, string + (head.ascii ? at.ascii_text : at.other_text), *bytes);
}

/* These two return 0 on failure. A code object's address may be reused, so it is not part of the key. */
static uint32_t function_id(const char *code) {
    uintptr_t name = FIELD(uintptr_t, code, at.code_name), file = FIELD(uintptr_t, code, at.code_file);
    struct { Function head; char texts[2 * 4 * MOST_CHARACTERS]; } new;
    new.head.line = FIELD(uint32_t, code, at.code_line);
    uint32_t *id = id_of(function_ids, mix(mix(name) + file) + new.head.line);
    if (*id) return *id;
    new.head.id = function_ids->last_id + 1;
    if (!copy_text(name, new.texts, &new.head.name_bytes, &new.head.name_width) ||
        !copy_text(file, new.texts + new.head.name_bytes, &new.head.file_bytes, &new.head.file_width) ||
        !append(&new_functions, &new, sizeof new.head + new.head.name_bytes + new.head.file_bytes))
        return 0;
    return function_ids->used++, *id = ++function_ids->last_id;
}

static uint32_t stack_id(uint32_t parent, uint32_t function) {
    uint32_t *id = id_of(stack_ids, (uint64_t)parent << 32 | function);
    if (*id) return *id;
    if (!append(&new_stacks, &(Stack){stack_ids->last_id + 1, parent, function}, sizeof(Stack))) return 0;
    return stack_ids->used++, *id = ++stack_ids->last_id;
}

/* Reading one thread */

/* Fill `codes` with where each frame's code is, innermost first. Return their number, or -1 on a failed read. */
static int walk_frames(uintptr_t state, struct iovec *codes, uintptr_t *root) {
    static char page[PAGE_BYTES + OBJECT_BYTES];
    size_t frame_bytes = Py_MAX(at.frame_code, at.frame_previous) + sizeof(uintptr_t);
    size_t code_bytes = Py_MAX(Py_MAX(at.code_name, at.code_file), at.code_line) + sizeof(uintptr_t);
    uintptr_t frame, page_start = 0, highest_copied = 0;
    int count = 0;
    if (!copy(&frame, state + at.thread_frame, sizeof frame)) return -1;
    if (at.cframe_frame >= 0 && !copy(&frame, frame + at.cframe_frame, sizeof frame)) return -1;
    for (int steps = 0; frame && steps < MOST_FRAMES; steps++) {
        /* Callers mostly lie just below. A stale frame can hold any address, so adding to one could overflow. */
        if (frame < page_start || frame > highest_copied) {
            page_start = frame - frame % PAGE_BYTES, highest_copied = frame;
            if (!copy(page, page_start, frame - page_start + frame_bytes)) return -1;
        }
        /* The low bits may be tags. A frame that marks a call from C has None for its code. */
        uintptr_t code = FIELD(uintptr_t, page, frame - page_start + at.frame_code) & ~(uintptr_t)3;
        if (code && code != (uintptr_t)Py_None) codes[count++] = (struct iovec){(void *)code, code_bytes};
        *root = frame;
        frame = FIELD(uintptr_t, page, frame - page_start + at.frame_previous);
    }
    if (frame) *root = UINTPTR_MAX; /* Too deep to reach the root. */
    return count;
}

static uint32_t name_stack(const struct iovec *codes, int count) {
    static char copies[MOST_FRAMES * OBJECT_BYTES];
    struct iovec local = {copies, count * codes[0].iov_len};
    if (process_vm_readv(pid, &local, 1, codes, count, 0) != (ssize_t)local.iov_len) return 0;
    uint32_t stack = 0;
    while (count--) {
        const char *code = copies + count * codes[0].iov_len;
        if (FIELD(uintptr_t, code, offsetof(PyObject, ob_type)) != code_type) return 0;
        if (FIELD(int32_t, code, at.code_line) <= 0) continue; /* The interpreter's own glue has no source. */
        uint32_t function = function_id(code);
        if (!function || !(stack = stack_id(stack, function))) return 0;
    }
    return stack;
}

/* The stack's id, or 0 if the thread is in no Python code. `time` is set to the moment of reading. */
static uint32_t read_stack(Thread *thread, int64_t *time) {
    static struct iovec codes[MOST_FRAMES];
    uintptr_t last_root = 0;
    for (int attempt = 1, agreeing = 0; attempt <= WALK_ATTEMPTS; attempt++) {
        uintptr_t root = 0;
        *time = read_clock(CLOCK_MONOTONIC);
        int count = walk_frames(thread->state, codes, &root);
        if (count < 0) continue;
        /* A stack that changes while it is read can end too soon: a generator loses its caller as it yields.
         * So a new root must be seen several times in a row. */
        agreeing = root == last_root ? agreeing + 1 : 1, last_root = root;
        if (root != thread->root_frame && agreeing < WALKS_TO_AGREE && attempt < WALK_ATTEMPTS) continue;
        if (agreeing >= WALKS_TO_AGREE) thread->root_frame = root;
        uint32_t stack = count ? name_stack(codes, count) : 0;
        if (stack || !count) return stack;
    }
    return 0;
}

static int open_stat(pid_t tid) {
    char path[48];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* A thread that is ready to run and has no core counts as running, as it does on the program's own clock. */
static int is_running(Thread *thread) {
    char text[64]; /* "tid (name) state ...", where the name has at most 15 bytes. */
    if (thread->stat_file < 0) thread->stat_file = open_stat(thread->tid);
    ssize_t size = pread(thread->stat_file, text, sizeof text, 0);
    const char *name_end = size > 2 ? memrchr(text, ')', size - 2) : NULL;
    return name_end && name_end[2] == 'R';
}

static void keep_row(Thread *thread) {
    Row *row = &thread->row;
    if (row->stack && row->duration && !append(&rows, row, sizeof *row)) lost++;
    row->start += row->duration, row->duration = 0;
}

static void sample_thread(Thread *thread, int64_t previous, int64_t time) {
    int64_t cpu_ns = read_clock(~(uint32_t)thread->tid << 3 | 6); /* Linux's id for a thread's CPU clock. */
    Row *row = &thread->row;
    if (cpu_ns != thread->cpu_ns || row->running) {
        /* Asking /proc is a quarter of a sample's cost. Assume that a thread which hardly paused still runs. */
        int64_t paused_ns = time - previous - (cpu_ns - thread->cpu_ns);
        uint8_t running = (row->running && cpu_ns >= 0 && paused_ns < (time - previous) / 32) || is_running(thread);
        uint32_t stack = read_stack(thread, &time);
        keep_row(thread);
        thread->cpu_ns = cpu_ns, row->stack = stack, row->running = running;
    }
    row->duration = time - row->start;
}

/* The sampling thread */

static void forget_unseen_threads(void) {
    int kept = 0;
    for (Thread *thread = threads; thread < threads + thread_count; thread++) {
        if (thread->seen) {
            thread->seen = 0, threads[kept++] = *thread;
            continue;
        }
        keep_row(thread);
        if (thread->stat_file >= 0) close(thread->stat_file);
    }
    thread_count = kept;
}

static void sample_threads(int64_t previous, int64_t time) {
    uintptr_t state = (uintptr_t)PyInterpreterState_ThreadHead(interpreter);
    char bytes[OBJECT_BYTES];
    for (int steps = 0, next = 0; state && steps < MOST_THREADS; steps++) {
        if (!copy(bytes, state, at.thread_id + sizeof(long))) break;
        /* A thread state begins with `prev`, `next` and `interp`. */
        if (FIELD(void *, bytes, 2 * sizeof(void *)) != interpreter) break;
        pid_t tid = FIELD(unsigned long, bytes, at.thread_id);
        Thread *thread = NULL;
        for (int tried = 0; !thread && tried < thread_count; tried++, next++) { /* The order rarely changes. */
            Thread *known = &threads[next % thread_count];
            if (known->state == state && known->tid == tid) thread = known;
        }
        if (!thread && tid > 0 && thread_count < MOST_THREADS) {
            thread = &threads[thread_count++];
            *thread = (Thread){state, 0, tid, .stat_file = -1, .row = {.start = previous, .track = tid}};
        }
        if (thread && !thread->seen) thread->seen = 1, sample_thread(thread, previous, time);
        state = FIELD(uintptr_t, bytes, sizeof(void *));
    }
    forget_unseen_threads();
}

/* Give this thread an empty table of descriptors: it takes none of the program's, which cannot close ours. */
static int use_own_descriptors(void) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, 0, ~0U, 2 /* CLOSE_RANGE_UNSHARE */) == 0) return 1;
#endif
    if (unshare(CLONE_FILES) != 0) return 0;
    for (long number = Py_MIN(sysconf(_SC_OPEN_MAX), 1 << 20); number-- > 0;) close(number);
    return 1;
}

/* With no spare core, a thread that wakes waits until the program blocks or ends its time slice, and samples
 * drift towards the waits. From Linux 6.12, a thread that asks for a short slice runs at once. */
static void ask_to_run_promptly(void) {
    struct { uint32_t size, policy; uint64_t flags; int32_t nice; uint32_t priority; uint64_t slice_ns, unused[2]; } given;
    if (prctl(PR_GET_SECCOMP) != 0) return; /* Hardened services are often killed for these calls. */
    if (syscall(SYS_sched_getattr, 0, &given, sizeof given, 0) != 0 || given.policy != SCHED_OTHER) return;
    given.slice_ns = 100000;
    syscall(SYS_sched_setattr, 0, &given, 0);
}

static void *sample_until_stopped(void *unused) {
    int usable = use_own_descriptors() && open_stat(syscall(SYS_gettid)) >= 0;
    ask_to_run_promptly();
    prctl(PR_SET_NAME, "layerscope");
    pthread_mutex_lock(&lock);
    phase = usable ? SAMPLING : STOPPING;
    pthread_cond_broadcast(&changed);
    int64_t previous = read_clock(CLOCK_MONOTONIC), slot = previous, cost = 0;
    for (uint64_t count = previous; phase == SAMPLING; count++) {
        /* One sample at a random moment of each period, to avoid aliasing with a periodic program. */
        int64_t period = period_ns * Py_MAX(1.0, (double)cost / USUAL_COST_NS);
        int64_t due = slot + mix(mix(count)) % period;
        struct timespec until = {due / SECOND, due % SECOND};
        while (phase == SAMPLING && pthread_cond_timedwait(&changed, &lock, &until) == 0) continue;
        if (phase != SAMPLING) break;
        int64_t time = read_clock(CLOCK_MONOTONIC), cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
        sample_threads(previous, time);
        cost += (read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_ns - cost) / 32;
        previous = time;
        slot = Py_MAX(slot + period, read_clock(CLOCK_MONOTONIC));
    }
    forget_unseen_threads();
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Python's side. These keep the GIL throughout, so they never overlap. */

static PyObject *stop(PyObject *module, PyObject *unused) {
    if (phase != STOPPED && pid == getpid()) {
        pthread_mutex_lock(&lock);
        phase = STOPPING;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
        pthread_join(sampler, NULL);
    }
    phase = STOPPED;
    return Py_NewRef(Py_None);
}

static PyObject *start(PyObject *module, PyObject *arguments) {
    long long period;
    if (!PyArg_ParseTuple(arguments, "L", &period)) return NULL;
    if (!function_ids || !stack_ids || period <= 0) return Py_NewRef(Py_False);
    if (phase != STOPPED) return Py_NewRef(Py_True);
    sigset_t all, before; /* The program's signals must go to its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    period_ns = period, phase = STARTING;
    if (pthread_create(&sampler, NULL, sample_until_stopped, NULL) != 0) phase = STOPPED;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_mutex_lock(&lock);
    while (phase == STARTING) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    if (phase == STOPPING) Py_DECREF(stop(module, NULL));
    return PyBool_FromLong(phase == SAMPLING);
}

/* Take the offsets, and forget all samples and ids. A forked child must call this before it samples. */
static PyObject *reset(PyObject *module, PyObject *arguments) {
    Py_DECREF(stop(module, NULL));
    PyObject *type;
    if (!PyArg_ParseTuple(arguments, "O(iiiiiiiiii)", &type, &at.thread_id, &at.thread_frame, &at.cframe_frame,
                          &at.frame_code, &at.frame_previous, &at.code_name, &at.code_file, &at.code_line,
                          &at.ascii_text, &at.other_text))
        return NULL;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&changed, &monotonic);
    pthread_mutex_init(&lock, NULL);
    pid = getpid(), interpreter = PyInterpreterState_Get(), code_type = (uintptr_t)type;
    rows.used = new_stacks.used = new_functions.used = lost = thread_count = 0;
    free(function_ids), free(stack_ids);
    function_ids = calloc(1, sizeof(Ids)), stack_ids = calloc(1, sizeof(Ids));
    return Py_NewRef(Py_None);
}

static PyObject *take(PyObject *module, PyObject *unused) {
    pthread_mutex_lock(&lock);
    for (int index = 0; index < thread_count; index++) keep_row(&threads[index]);
    Buffer functions = new_functions, stacks = new_stacks, samples = rows;
    long long were_lost = lost;
    new_functions = new_stacks = rows = (Buffer){0}, lost = 0;
    pthread_mutex_unlock(&lock); /* Making objects can run finalisers, which may call us. */
#define CONTENT(buffer) buffer.bytes ? buffer.bytes : "", (Py_ssize_t)buffer.used
    PyObject *taken = Py_BuildValue("y#y#y#L", CONTENT(functions), CONTENT(stacks), CONTENT(samples), were_lost);
    free(functions.bytes), free(stacks.bytes), free(samples.bytes);
    return taken;
}

/* Up to OBJECT_BYTES of this process's memory: fewer where it ends, and none if it cannot be read. */
static PyObject *peek(PyObject *module, PyObject *address) {
    char bytes[OBJECT_BYTES];
    struct iovec local = {bytes, sizeof bytes}, remote = {PyLong_AsVoidPtr(address), sizeof bytes};
    if (PyErr_Occurred()) return NULL;
    ssize_t size = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
    return PyBytes_FromStringAndSize(bytes, Py_MAX(size, 0));
}

static PyObject *thread_state(PyObject *module, PyObject *unused) { return PyLong_FromVoidPtr(PyThreadState_Get()); }

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef functions[] = {
        {"reset", reset, METH_VARARGS}, {"start", start, METH_VARARGS}, {"stop", stop, METH_NOARGS},
        {"take", take, METH_NOARGS}, {"peek", peek, METH_O}, {"thread_state", thread_state, METH_NOARGS}, {NULL},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "layerscope.attach.stacks._native", NULL, -1, functions};
    return PyModule_Create(&definition);
}
