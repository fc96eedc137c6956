/* A program gets all of ONNX Runtime's functions from one table. We give it a copy with a few replaced. */
#include "ort.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The table has about 420 entries, and does not say how many. Later releases must still find theirs. */
enum { MOST_SLOTS = 4096 };

typedef struct {
    void *const *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} ApiBase;

Engine ort;
void *ort_wrapped_api[MOST_SLOTS];

static const ApiBase *real_base;
static ApiBase wrapped_base;

bool succeeded(Status status) {
    if (status) ORT(ReleaseStatus)(status);
    return !status;
}

/* It reads past the table's end on purpose, though never past its segment. */
__attribute__((no_sanitize("address", "thread"))) static void copy_table(void *const volatile *api, size_t slots) {
    for (size_t at = 0; at < slots && at < MOST_SLOTS; at++) ort_wrapped_api[at] = api[at];
}

static void *const *get_api(uint32_t version) {
    void *const *api = real_base->GetApi(version);
    if (!api) return NULL;
    size_t slots = readable_bytes(api) / sizeof *api;
    lock();
    if (!ort.api && slots > SLOT_HasValue) {
        ort.api = api;
        copy_table(api, slots);
        wrap_options();
        wrap_sessions();
        wrap_runs();
    }
    bool wrapped = api == ort.api;
    unlock();
    if (!wrapped) send_problem(0, "ort_version", ort.version);
    return wrapped ? ort_wrapped_api : api;
}

/* The hooks in Python record the engine's own Python packages, which must not be counted twice. */
static bool is_python_package(void *function, void *caller) {
    bool in_python = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    if (!in_python) dlerror();
    return in_python && (strstr(library_of(function), "/onnxruntime/capi/") ||
                         strstr(library_of(caller), "/onnxruntime/capi/") ||
                         strstr(library_of(caller), "/onnxruntime_genai/"));
}

EXPORT const ApiBase *OrtGetApiBase(void) {
    static _Atomic(const ApiBase *) reported;
    const ApiBase *(*real)(void) = REAL(ort_symbols[0], OrtGetApiBase);
    const ApiBase *base = real ? real() : NULL;
    if (!base || is_python_package(real, CALLER)) return base;
    const char *version = base->GetVersionString();
    int release = 0;
    bool known = sscanf(version, "1.%d", &release) == 1 && release >= OLDEST_RELEASE;
    lock();
    if (known && !real_base) {
        real_base = base;
        wrapped_base = (ApiBase){get_api, base->GetVersionString};
        ort.version = version;
        ort.release = release;
    }
    bool watched = base == real_base;
    unlock();
    if (!watched && atomic_exchange(&reported, base) != base)
        send_problem(0, known ? "second_engine" : "ort_version", known ? library_of(real) : version);
    return watched ? &wrapped_base : base;
}

const char *ort_library(void) { return library_of(real_base->GetApi); }

Symbol ort_symbols[] = {{.name = "OrtGetApiBase", .wrapper = OrtGetApiBase, .versioned = true}, {0}};
