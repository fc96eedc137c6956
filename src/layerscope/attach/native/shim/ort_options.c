/* Remembers what a program sets in its session options, since the API cannot read them back. */
#include "ort.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Buffer fields;
    bool profiling;
} Options;

static Map known;
/* The run options in which the program has turned profiling on. */
static Map profiling_runs;

/* If the setter succeeded, what we know of these options. They are not for several threads at once. */
static Options *changed(void *handle, Status status) {
    return status ? NULL : map_get_or_add(&known, handle, sizeof(Options));
}

static Status set_profiling(void *handle, Status status, bool profiling) {
    Options *options = changed(handle, status);
    if (options) options->profiling = profiling;
    return status;
}

static Status set_field(void *handle, Status status, const char *group, const char *key, const char *value) {
    Options *options = changed(handle, status);
    if (options) {
        char name[1100];
        snprintf(name, sizeof name, "%s%s", group, key);
        append_field(&options->fields, name, value);
    }
    return status;
}

static Status set_number(void *handle, Status status, const char *group, const char *key, int64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%lld", (long long)value);
    return set_field(handle, status, group, key, text);
}

static Status enable_profiling(void *options, const char *prefix) {
    return set_profiling(options, ORT(EnableProfiling)(options, prefix), true);
}

static Status disable_profiling(void *options) {
    return set_profiling(options, ORT(DisableProfiling)(options), false);
}

static Status set_level(void *options, int level) {
    return set_number(options, ORT(SetSessionGraphOptimizationLevel)(options, level), "", "level", level);
}

static Status set_threads(void *options, int threads) {
    return set_number(options, ORT(SetIntraOpNumThreads)(options, threads), "", "threads", threads);
}

static Status override_dimension(void *options, const char *name, int64_t size) {
    return set_number(options, ORT(AddFreeDimensionOverrideByName)(options, name, size), "dimension:", name, size);
}

static Status add_entry(void *options, const char *key, const char *value) {
    return set_field(options, ORT(AddSessionConfigEntry)(options, key, value), "config:", key, value);
}

bool describe_options(void *handle, Buffer *description) {
    Options *options = map_get(&known, handle);
    if (options && !options->fields.failed) append(description, options->fields.data, options->fields.size);
    return options && options->profiling;
}

static Status clone_options(void *handle, void **clone) {
    Status status = ORT(CloneSessionOptions)(handle, clone);
    Options *options = status ? NULL : changed(*clone, status);
    if (options) options->profiling = describe_options(handle, &options->fields);
    return status;
}

static void release_options(void *handle) {
    Options *options = map_take(&known, handle);
    if (options) free_buffer(&options->fields);
    free(options);
    ORT(ReleaseSessionOptions)(handle);
}

static Status enable_run_profiling(void *options, const char *prefix) {
    Status status = ORT(RunOptionsEnableProfiling)(options, prefix);
    if (!status) map_put(&profiling_runs, options, options);
    return status;
}

static Status disable_run_profiling(void *options) {
    map_take(&profiling_runs, options);
    return ORT(RunOptionsDisableProfiling)(options);
}

static void release_run_options(void *options) {
    map_take(&profiling_runs, options);
    ORT(ReleaseRunOptions)(options);
}

bool options_profile_runs(void *options) { return options && map_get(&profiling_runs, options); }

void wrap_options(void) {
    WRAP(EnableProfiling, enable_profiling);
    WRAP(DisableProfiling, disable_profiling);
    WRAP(SetSessionGraphOptimizationLevel, set_level);
    WRAP(SetIntraOpNumThreads, set_threads);
    WRAP(AddFreeDimensionOverrideByName, override_dimension);
    WRAP(AddSessionConfigEntry, add_entry);
    WRAP(CloneSessionOptions, clone_options);
    WRAP(ReleaseSessionOptions, release_options);
    if (ort.release < SINCE_RUN_PROFILING) return;
    WRAP(RunOptionsEnableProfiling, enable_run_profiling);
    WRAP(RunOptionsDisableProfiling, disable_run_profiling);
    WRAP(ReleaseRunOptions, release_run_options);
}
