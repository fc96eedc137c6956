/* The making and releasing of ONNX Runtime's sessions. */
#include "ort.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The reader needs the model for its names. A larger one that is only in memory is not copied. */
enum { MOST_COPIED_BYTES = 256 << 20 };

Map sessions;

/* The arguments of any of the four functions that make a session. */
typedef struct {
    void *env, *weights;
    bool from_array, prepacked;
    const void *model;
    size_t size;
} Request;

static Status create_really(Request request, void *options, void **handle) {
    void *env = request.env;
    if (request.from_array && request.prepacked)
        return ORT(CreateSessionFromArrayWithPrepackedWeightsContainer)(env, request.model, request.size, options,
                                                                        request.weights, handle);
    if (request.from_array) return ORT(CreateSessionFromArray)(env, request.model, request.size, options, handle);
    if (request.prepacked)
        return ORT(CreateSessionWithPrepackedWeightsContainer)(env, request.model, options, request.weights, handle);
    return ORT(CreateSession)(env, request.model, options, handle);
}

static void copy_model(Buffer *description, const void *data, size_t size) {
    static _Atomic size_t copied;
    char path[PATH_MAX];
    scratch_path(path, "model");
    if (!settings.runs || copied + size > MOST_COPIED_BYTES || !has_room_for(size)) return;
    copied += size;
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return;
    if (write(file, data, size) == (ssize_t)size) append_field(description, "copy", path);
    close(file);
}

/* With its profiler on, the engine logs an error of its own about a model that it cannot load. */
static bool may_be_a_model(Request request) {
    char head[8] = "";
    struct stat status;
    if (!request.model) return false;
    if (request.from_array) {
        memcpy(head, request.model, request.size < sizeof head ? request.size : sizeof head);
    } else if (!stat(request.model, &status)) {
        if (S_ISFIFO(status.st_mode)) return true;
        int file = open(request.model, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (file < 0) return false;
        if (pread(file, head, sizeof head, 0) < 0) *head = 0;
        close(file);
    }
    /* An ONNX file starts with field 1, its IR version. The other kind is the engine's own format. */
    return *head == 8 || !memcmp(head + 4, "ORTM", 4);
}

/* One that is running is left alone: exit() may have been called by a signal handler in the midst of it. */
static bool has_idle_profiler(void *value) {
    Session *session = value;
    return session->profiler == PROFILER_OURS && !session->running;
}

static void end_idle_profiles(void) {
    pthread_mutex_lock(&ending);
    for (Session *session; (session = map_find(&sessions, has_idle_profiler));) end_profile(session);
    pthread_mutex_unlock(&ending);
}

static void unlock_in_child(void) { ending = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; }

static void free_session(Session *session) {
    free_buffer(&session->model.description);
    free(session);
}

static Status create(Request request, void *options, void **handle) {
    Session *session = open_channel() && is_being_read(now_ns()) ? calloc(1, sizeof *session) : NULL;
    if (!session) return create_really(request, options, handle);
    Buffer *description = &session->model.description;
    init_model(&session->model);
    char prefix[PATH_MAX];
    if (describe_options(options, description)) session->profiler = PROFILER_PROGRAMS;
    bool wants_profiler = settings.runs && !session->profiler && may_be_a_model(request);
    void *ours = wants_profiler ? options_with_profiler(session, options, prefix) : NULL;

    int64_t start = now_ns();
    Status status = create_really(request, ours ? ours : options, handle);
    append_number(description, "load_ns", now_ns() - start);
    if (ours) ORT(ReleaseSessionOptions)(ours);
    if (status) {
        free_session(session);
        return status;
    }

    session->handle = *handle;
    if (ours) adopt_profiler(session, prefix);
    append_field(description, "engine", "onnxruntime");
    append_field(description, "version", ort.version);
    char library[PATH_MAX];
    append_field(description, "library", realpath(ort_library(), library));
    if (request.from_array)
        copy_model(description, request.model, request.size);
    else
        describe_file(description, request.model);
    announce(&session->model);
    if (!map_put(&sessions, *handle, session)) {
        end_profile(session);
        free_session(session);
    }
    /* Registered only now, so that it runs before the destructors of the engine's static objects. */
    static atomic_bool registered;
    if (!atomic_exchange(&registered, true)) {
        atexit(end_idle_profiles);
        pthread_atfork(NULL, NULL, unlock_in_child);
    }
    return NULL;
}

static Status create_from_path(void *env, const char *path, void *options, void **handle) {
    return create((Request){.env = env, .model = path}, options, handle);
}

static Status create_from_array(void *env, const void *data, size_t size, void *options, void **handle) {
    return create((Request){.env = env, .from_array = true, .model = data, .size = size}, options, handle);
}

static Status create_prepacked_from_path(void *env, const char *path, void *options, void *weights, void **handle) {
    return create((Request){env, weights, false, true, path, 0}, options, handle);
}

static Status create_prepacked_from_array(void *env, const void *data, size_t size, void *options, void *weights,
                                          void **handle) {
    return create((Request){env, weights, true, true, data, size}, options, handle);
}

static Status end_profiling(void *handle, void *allocator, char **path) {
    Session *session = map_get(&sessions, handle);
    /* A program that did not turn the profiler on gets an empty name, as it would without us. */
    if (session) end_profile(session);
    Status status = ORT(SessionEndProfiling)(handle, allocator, path);
    if (session && !status && session->profiler == PROFILER_PROGRAMS) {
        session->profiler = PROFILER_OFF;
        if (session->profiled_runs) send_session_profile(session, *path, "program");
    }
    return status;
}

static void release_session(void *handle) {
    pthread_mutex_lock(&ending);
    Session *session = map_take(&sessions, handle);
    pthread_mutex_unlock(&ending);
    if (session) {
        /* Its destructor would write to a descriptor that may now be the program's. A leak is the lesser harm. */
        if (!end_profile(session)) return;
        end_programs_profile(session);
        send_release(&session->model);
    }
    ORT(ReleaseSession)(handle);
    if (session) free_session(session);
}

/* Sessions log through the environment, so their profiles cannot be ended once it has gone. */
static void release_env(void *env) {
    end_idle_profiles();
    ORT(ReleaseEnv)(env);
}

void wrap_sessions(void) {
    WRAP(CreateSession, create_from_path);
    WRAP(CreateSessionFromArray, create_from_array);
    WRAP(CreateSessionWithPrepackedWeightsContainer, create_prepacked_from_path);
    WRAP(CreateSessionFromArrayWithPrepackedWeightsContainer, create_prepacked_from_array);
    WRAP(SessionEndProfiling, end_profiling);
    WRAP(ReleaseSession, release_session);
    WRAP(ReleaseEnv, release_env);
}
