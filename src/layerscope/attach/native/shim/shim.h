/* The library that `layerscope record` preloads into every process of a program.
 *
 * It takes timestamps and copies records out. Names, lineage and all analysis are worked out in Python, in
 * another process. It keeps no descriptor open, prints nothing and handles no signal. When anything fails,
 * the program's call is passed on unrecorded.
 */
#pragma once
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "messages.h"

#define EXPORT __attribute__((visibility("default")))
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CALLER __builtin_return_address(0)

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

/* containers.c */

/* Once memory runs out, a buffer stays `failed`, and is never sent. */
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} Buffer;

void append(Buffer *buffer, const void *data, size_t size);
void append_text(Buffer *buffer, const char *text);
void append_field(Buffer *buffer, const char *key, const char *value);
void append_number(Buffer *buffer, const char *key, int64_t value);
void free_buffer(Buffer *buffer);

/* What we know about the engine's objects, by their addresses. Each function takes the lock. */
typedef struct {
    struct Entry *buckets[64];
} Map;

bool map_put(Map *map, const void *key, void *value);
void *map_get(Map *map, const void *key);
void *map_take(Map *map, const void *key);
/* The key's value. If there is none, it is made, of `size` zero bytes. NULL if memory has run out. */
void *map_get_or_add(Map *map, const void *key, size_t size);
/* The first value that `wanted` accepts, or NULL. */
void *map_find(Map *map, bool (*wanted)(void *value));

/* channel.c */

enum { AT_RANDOM = -1 };

typedef struct {
    char folder[3072];
    /* AT_RANDOM, or how many runs to profile in each stretch. With no period, there is only one stretch. */
    int64_t runs, stretch_ns, period_ns;
} Settings;

extern Settings settings;

/* One lock guards all shared state. It is never held during a call of the engine. */
void lock(void);
void unlock(void);
/* Opens this process's channel if need be. Returns a number that changes with each fork, or 0 on failure. */
uint32_t open_channel(void);
/* False once `layerscope record` has ended or been killed. Nothing may then be left on disk for it. */
bool is_being_read(int64_t now);
bool send_message(MessageKind kind, uint32_t model, const Buffer *body);
void send_run(Run *run);
void send_problem(uint32_t model, const char *problem, const char *detail);
/* Fills `path`, of PATH_MAX bytes, with a new name in the reader's folder. */
void scratch_path(char *path, const char *purpose);
bool has_room_for(size_t bytes);
uint32_t current_thread(void);

/* models.c */

typedef struct {
    int64_t plain_runs, profiled_runs;
    double plain_ns, profiled_ns;
} SizeClass;

/* An ONNX Runtime session or a llama.cpp context. */
typedef struct {
    uint32_t id, channel;
    Buffer description;
    int64_t runs, runs_left, stretch_end_ns, next_stretch_ns;
    uint64_t random;
    _Atomic uint64_t sent_shapes[256];
    SizeClass classes[64];
} Model;

void init_model(Model *model);
void describe_file(Buffer *description, const char *path);
/* Sends the model's description unless this process has done so. False if it cannot be recorded. */
bool announce(Model *model);
void send_release(const Model *model);
bool should_profile(Model *model, int64_t size);
/* Gives a finished run its model, number and thread, and learns what profiling costs from it. */
void count_run(Model *model, Run *run);

/* symbols.c */

/* The copy of a function that the code between two addresses calls. */
typedef struct {
    uintptr_t start, end;
    void *function;
} Binding;

/* A function of an engine that we replace. A process may hold several private copies of an engine. */
typedef struct {
    const char *name;
    void *wrapper;
    /* The engine gives its symbols versions, so a library may use its own copy in spite of a global one. */
    bool versioned;
    void *_Atomic global, *_Atomic looked_up;
    _Atomic int callers;
    Binding bound[16];
} Symbol;

extern Symbol ort_symbols[], llama_symbols[], ggml_symbols[];

/* The function that code at `caller` would have reached without us. */
void *real_function(Symbol *symbol, void *caller);
/* A symbol of the library that holds `address`, or of one that it links. Never one of ours. */
void *find_beside(void *address, const char *name);
const char *library_of(void *address);
/* How far the library's segment goes on from `address`. */
size_t readable_bytes(const void *address);

#define SYMBOL(function) {.name = #function, .wrapper = function}
#define REAL(symbol, wrapper) ((__typeof__(&wrapper))real_function(&(symbol), CALLER))
