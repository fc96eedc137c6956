/* The part of ONNX Runtime's C API that we use. Its table of functions only ever grows. */
#pragma once
#include "shim.h"

#include <pthread.h>

/* Every object of the API is opaque. A null status means success. */
typedef void *Status;

/* Each function's position in the OrtApi table, its result and its parameters. */
#define ORT_FUNCTIONS(X)                                                                                     \
    X(7, Status, CreateSession, void *env, const char *path, void *options, void **session)                  \
    X(8, Status, CreateSessionFromArray, void *env, const void *data, size_t size, void *options,            \
      void **session)                                                                                        \
    X(9, Status, Run, void *session, void *options, const char *const *names, void *const *inputs,           \
      size_t count, void *output_names, size_t output_count, void *outputs)                                  \
    X(10, Status, CreateSessionOptions, void **options)                                                      \
    X(12, Status, CloneSessionOptions, void *options, void **clone)                                          \
    X(14, Status, EnableProfiling, void *options, const char *prefix)                                        \
    X(15, Status, DisableProfiling, void *options)                                                           \
    X(23, Status, SetSessionGraphOptimizationLevel, void *options, int level)                                \
    X(24, Status, SetIntraOpNumThreads, void *options, int threads)                                          \
    X(39, Status, CreateRunOptions, void **options)                                                          \
    X(50, Status, IsTensor, void *value, int *is_tensor)                                                     \
    X(60, Status, GetTensorElementType, void *info, int *type)                                               \
    X(61, Status, GetDimensionsCount, void *info, size_t *rank)                                              \
    X(62, Status, GetDimensions, void *info, int64_t *dimensions, size_t rank)                               \
    X(65, Status, GetTensorTypeAndShape, void *value, void **info)                                           \
    X(76, Status, AllocatorFree, void *allocator, void *memory)                                              \
    X(78, Status, GetAllocatorWithDefaultOptions, void **allocator)                                          \
    X(92, void, ReleaseEnv, void *env)                                                                       \
    X(93, void, ReleaseStatus, Status status)                                                                \
    X(95, void, ReleaseSession, void *session)                                                               \
    X(97, void, ReleaseRunOptions, void *options)                                                            \
    X(99, void, ReleaseTensorTypeAndShapeInfo, void *info)                                                   \
    X(100, void, ReleaseSessionOptions, void *options)                                                       \
    X(110, Status, SessionEndProfiling, void *session, void *allocator, char **path)                         \
    X(124, Status, AddFreeDimensionOverrideByName, void *options, const char *name, int64_t size)            \
    X(130, Status, AddSessionConfigEntry, void *options, const char *key, const char *value)                 \
    X(133, Status, RunWithBinding, void *session, void *options, void *binding)                              \
    X(135, void, ReleaseIoBinding, void *binding)                                                            \
    X(136, Status, BindInput, void *binding, const char *name, void *value)                                  \
    X(141, void, ClearBoundInputs, void *binding)                                                            \
    X(146, Status, SessionGetProfilingStartTimeNs, void *session, uint64_t *start)                           \
    X(168, Status, CreateSessionWithPrepackedWeightsContainer, void *env, const char *path, void *options,   \
      void *weights, void **session)                                                                         \
    X(169, Status, CreateSessionFromArrayWithPrepackedWeightsContainer, void *env, const void *data,         \
      size_t size, void *options, void *weights, void **session)                                             \
    X(192, Status, HasValue, void *value, int *has_value)                                                    \
    X(260, Status, RunAsync, void *session, void *options, void *names, void *inputs, size_t count,          \
      void *output_names, size_t output_count, void *outputs, void *callback, void *data)                    \
    X(414, Status, GetTensorElementTypeAndShapeDataReference, void *value, int *type,                        \
      const int64_t **dimensions, size_t *rank)                                                              \
    X(415, Status, RunOptionsEnableProfiling, void *options, const char *prefix)                            \
    X(416, Status, RunOptionsDisableProfiling, void *options)

#define DECLARE(slot, result, name, ...) \
    enum { SLOT_##name = slot };         \
    typedef result (*Ort##name)(__VA_ARGS__);
ORT_FUNCTIONS(DECLARE)

/* For the functions that our oldest supported release lacks, the release 1.N that added each. */
enum { OLDEST_RELEASE = 12, SINCE_RUN_ASYNC = 16, SINCE_SHAPE_REFERENCE = 24, SINCE_RUN_PROFILING = 25 };

typedef struct {
    void *const *api;
    const char *version;
    int release;
} Engine;

/* ort_api.c */

extern Engine ort;
extern void *ort_wrapped_api[];

#define ORT(name) ((Ort##name)ort.api[SLOT_##name])
#define WRAP(name, wrapper) (ort_wrapped_api[SLOT_##name] = (Ort##name){wrapper})

/* Whether a call of ours succeeded. It releases the status of one that did not. */
bool succeeded(Status status);
const char *ort_library(void);

/* ort_options.c */

void wrap_options(void);
/* Appends what the program set in its session options. Returns whether it turned profiling on. */
bool describe_options(void *options, Buffer *description);
bool options_profile_runs(void *run_options);

/* ort_profiles.c */

typedef enum {
    PROFILER_OFF,
    PROFILER_OURS,
    PROFILER_ENDING,
    PROFILER_STUCK, /* The profile is ours, but no thread could be started to end it. */
    PROFILER_PROGRAMS,
} ProfilerState;

typedef struct {
    Model model;
    void *handle;
    _Atomic ProfilerState profiler;
    /* The number that the engine believes its profile file to have, and when it first profiled a run. */
    int descriptor;
    _Atomic int64_t first_run_ns, profiled_runs;
    _Atomic int running;
    atomic_bool ran_async, told_of_first_runs;
} Session;

/* Profiles end one at a time, and no session is released while its profile is being ended. */
extern pthread_mutex_t ending;

/* A copy of the options with the profiler on, or NULL. It fills `prefix`, of PATH_MAX bytes. */
void *options_with_profiler(Session *session, void *options, char *prefix);
void adopt_profiler(Session *session, const char *prefix);
/* Ends the session's profile if it is ours. False if it is stuck. */
bool end_profile(Session *session);
/* The session's destructor would do the same, but would not tell us the file's name. */
void end_programs_profile(Session *session);
void send_session_profile(Session *session, const char *path, const char *owner);
/* Run options that profile one run, or NULL. It fills `prefix`, of PATH_MAX bytes. */
void *profiling_run_options(char *prefix);
void send_run_profile(Session *session, const Run *run, const char *prefix);

/* ort_sessions.c and ort_runs.c */

extern Map sessions;

void wrap_sessions(void);
void wrap_runs(void);
