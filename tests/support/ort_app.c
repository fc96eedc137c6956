/* A program that uses ONNX Runtime's C API in each of the ways that tests and benchmarks need.
 *
 *     ort_app MODEL [OPTION[=VALUE]]...
 *
 * The model has one float input, whose first dimension is the batch. The program prints a checksum of its
 * outputs, and adds its own time for each run, in nanoseconds, to the file that `times` names.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <onnxruntime_c_api.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call)                                              \
    do {                                                         \
        OrtStatus *status = api->call;                           \
        if (status) {                                            \
            fprintf(stderr, "%s\n", api->GetErrorMessage(status)); \
            exit(70);                                            \
        }                                                        \
    } while (0)

static const OrtApi *api;
static OrtAllocator *allocator;
static char **arguments;

static const char *option(const char *name) {
    for (char **each = arguments + 2; *each; each++)
        if (!strncmp(*each, name, strlen(name)) && strchr("=", (*each)[strlen(name)]))
            return strchr(*each, '=') ? strchr(*each, '=') + 1 : "";
    return NULL;
}

static int number(const char *name, int otherwise) { return option(name) ? atoi(option(name)) : otherwise; }

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static OrtSession *open_session(OrtEnv *env) {
    OrtSessionOptions *options;
    OrtSession *session;
    CHECK(CreateSessionOptions(&options));
    CHECK(SetIntraOpNumThreads(options, number("pool", 1)));
    if (option("unoptimised")) CHECK(SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    if (option("profile")) CHECK(EnableProfiling(options, option("profile")));
    if (option("memory")) {
        static char bytes[1 << 22];
        FILE *file = fopen(arguments[1], "rb");
        CHECK(CreateSessionFromArray(env, bytes, fread(bytes, 1, sizeof bytes, file), options, &session));
        fclose(file);
    } else {
        CHECK(CreateSession(env, arguments[1], options, &session));
    }
    api->ReleaseSessionOptions(options);
    return session;
}

static OrtValue *make_input(OrtSession *session, int batch) {
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    size_t rank, count = 1;
    int64_t shape[8];
    CHECK(SessionGetInputTypeInfo(session, 0, &type));
    CHECK(CastTypeInfoToTensorInfo(type, &info));
    CHECK(GetDimensionsCount(info, &rank));
    CHECK(GetDimensions(info, shape, rank));
    api->ReleaseTypeInfo(type);
    shape[0] = batch;
    OrtValue *value;
    float *data;
    CHECK(CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
    CHECK(GetTensorMutableData(value, (void **)&data));
    for (size_t axis = 0; axis < rank; axis++) count *= shape[axis];
    for (size_t at = 0; at < count; at++) data[at] = at % 17 / 17.0f;
    return value;
}

static void *serve(void *session) {
    int runs = number("runs", 40), batches = number("batches", 1), pause_us = number("pause_us", 0);
    char *input, *output;
    CHECK(SessionGetInputName(session, 0, allocator, &input));
    CHECK(SessionGetOutputName(session, 0, allocator, &output));
    OrtValue *inputs[8];
    for (int at = 0; at < batches; at++) inputs[at] = make_input(session, at + 1);
    OrtRunOptions *options = NULL;
    OrtIoBinding *binding = NULL;
    const OrtMemoryInfo *memory;
    CHECK(AllocatorGetInfo(allocator, &memory));
    if (option("run_options")) CHECK(CreateRunOptions(&options));
    if (option("binding")) CHECK(CreateIoBinding(session, &binding));
    long long *times = calloc(runs + 1, sizeof *times);
    double checksum = 0;
    for (int run = 0; run < runs; run++) {
        OrtValue *value = inputs[run % batches], *result = NULL, **results;
        if (binding) {
            CHECK(BindInput(binding, input, value));
            CHECK(BindOutputToDevice(binding, output, memory));
        }
        long long start = now();
        if (binding)
            CHECK(RunWithBinding(session, options, binding));
        else
            CHECK(Run(session, options, (const char **)&input, (const OrtValue **)&value, 1, (const char **)&output, 1, &result));
        times[run] = now() - start;
        if (binding) {
            CHECK(GetBoundOutputValues(binding, allocator, &results, &(size_t){0}));
            result = *results;
            CHECK(AllocatorFree(allocator, results));
        }
        float *data;
        CHECK(GetTensorMutableData(result, (void **)&data));
        checksum += *data;
        api->ReleaseValue(result);
        if (pause_us) usleep(pause_us);
    }
    printf("checksum %a\n", checksum);
    fflush(stdout);
    if (option("times")) {
        FILE *file = fopen(option("times"), "ab");
        fwrite(times, sizeof *times, runs, file);
        fclose(file);
    }
    free(times);
    if (binding) api->ReleaseIoBinding(binding);
    api->ReleaseRunOptions(options);
    for (int at = 0; at < batches; at++) api->ReleaseValue(inputs[at]);
    CHECK(AllocatorFree(allocator, input));
    CHECK(AllocatorFree(allocator, output));
    return NULL;
}

/* As a daemon does: it closes every descriptor, and its own files then get the same numbers. */
static void reuse_descriptors(void) {
    for (int number = 3; number < 64; number++) close(number);
    for (int number = 3; number < 64; number++) open("own.txt", O_WRONLY | O_CREAT | O_APPEND, 0600);
}

int main(int count, char **given) {
    (void)count;
    arguments = given;
#ifdef OPEN_LIBRARY
    const OrtApiBase *(*get_base)(void) = dlsym(dlopen(option("library"), RTLD_NOW), "OrtGetApiBase");
#else
    const OrtApiBase *(*get_base)(void) = OrtGetApiBase;
#endif
    api = get_base()->GetApi(12);
    OrtEnv *env;
    CHECK(CreateEnv(ORT_LOGGING_LEVEL_WARNING, "app", &env));
    CHECK(GetAllocatorWithDefaultOptions(&allocator));
    int sessions = number("sessions", 1), threads = number("threads", 0);
    OrtSession *opened[8];
    for (int at = 0; at < sessions; at++) opened[at] = open_session(env);
    if (option("reuse_descriptors")) reuse_descriptors();

    pthread_t started[8];
    for (int at = 0; at < threads; at++) pthread_create(&started[at], NULL, serve, opened[at % sessions]);
    for (int at = 0; at < threads; at++) pthread_join(started[at], NULL);
    if (!threads) serve(opened[0]);

    if (option("fork")) {
        if (!fork()) {
            if (!strcmp(option("fork"), "serve")) serve(opened[0]);
            exit(0);
        }
        wait(NULL);
        serve(opened[0]);
    }
    if (option("system") && system(option("system"))) return 71;
    if (option("exec")) execl(arguments[0], arguments[0], arguments[1], "runs=7", NULL);
    if (option("signal")) raise(number("signal", 0));
    if (option("end_profile")) {
        char *path;
        CHECK(SessionEndProfiling(opened[0], allocator, &path));
        printf("profile '%.3s'\n", path);
        CHECK(AllocatorFree(allocator, path));
    }
    if (!option("keep")) {
        for (int at = 0; at < sessions; at++) api->ReleaseSession(opened[at]);
        api->ReleaseEnv(env);
    }
    return number("status", 0);
}
