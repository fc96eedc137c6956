/* Turns ONNX Runtime's own profiler on and off, and tells the reader where its files are.
 *
 * A session's profiler opens its file as the session is made, and writes it when profiling ends. By then the
 * program may have forked, or closed that descriptor and reused its number. So we close it at once, and end
 * the profile on a thread with a private table of descriptors, in which the number leads to a new file.
 */
#include "ort.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The same on both architectures. Older C libraries do not name them. */
enum { CLOSE_RANGE_CALL = 436, UNSHARE_FIRST = 2 };
/* Room to leave for a profile. */
enum { PROFILE_BYTES = 64 << 20 };

pthread_mutex_t ending = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

/* Runs `work` on a thread that takes none of the program's signals. Returns its result, or NULL. */
static void *on_own_thread(void *(*work)(void *), void *argument) {
    sigset_t all, before;
    pthread_t thread;
    void *result = NULL;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) pthread_join(thread, &result);
    return result;
}

/* Containers often forbid unshare, and close_range needs Linux 5.9. Returns `argument`, or NULL. */
static void *unshare_descriptors(void *argument) {
    return !syscall(CLOSE_RANGE_CALL, ~0u, ~0u, UNSHARE_FIRST) || !unshare(CLONE_FILES) ? argument : NULL;
}

void *options_with_profiler(Session *session, void *options, char *prefix) {
    const char *problem = !has_room_for(PROFILE_BYTES)                  ? "no_room"
                          : !on_own_thread(unshare_descriptors, session) ? "shared_descriptors"
                                                                         : NULL;
    if (problem) {
        append_field(&session->model.description, "problem", problem);
        return NULL;
    }
    void *copy;
    if (!succeeded(options ? ORT(CloneSessionOptions)(options, &copy) : ORT(CreateSessionOptions)(&copy)))
        return NULL;
    scratch_path(prefix, "opened");
    if (succeeded(ORT(EnableProfiling)(copy, prefix))) return copy;
    ORT(ReleaseSessionOptions)(copy);
    return NULL;
}

void adopt_profiler(Session *session, const char *prefix) {
    session->profiler = PROFILER_OURS;
    session->descriptor = -1;
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
        char target[PATH_MAX] = "";
        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, strrchr(prefix, '/'))) {
            session->descriptor = atoi(entry->d_name);
            close(session->descriptor);
            unlink(target);
            break;
        }
    }
    if (descriptors) closedir(descriptors);
}

void send_session_profile(Session *session, const char *path, const char *owner) {
    uint64_t wall_start;
    if (!announce(&session->model) || !succeeded(ORT(SessionGetProfilingStartTimeNs)(session->handle, &wall_start)))
        return;
    char absolute[PATH_MAX];
    Buffer body = {0};
    append_field(&body, "path", realpath(path, absolute));
    append_field(&body, "owner", owner);
    append_number(&body, "origin", wall_start - clock_ns(CLOCK_REALTIME) + now_ns());
    send_message(MESSAGE_ORT_PROFILE, session->model.id, &body);
    free_buffer(&body);
}

/* Has the engine write its profile. It sends the file `path` or, if that is NULL, the one that the engine names. */
static void write_profile(Session *session, const char *path, const char *owner) {
    void *allocator;
    char *named;
    if (!succeeded(ORT(GetAllocatorWithDefaultOptions)(&allocator)) ||
        !succeeded(ORT(SessionEndProfiling)(session->handle, allocator, &named)))
        return;
    if (session->profiled_runs && is_being_read(now_ns())) send_session_profile(session, path ? path : named, owner);
    succeeded(ORT(AllocatorFree)(allocator, named));
}

static void *write_with_private_descriptors(void *argument) {
    Session *session = argument;
    if (!unshare_descriptors(session)) return NULL;
    char path[PATH_MAX];
    scratch_path(path, "profile");
    close(session->descriptor);
    bool wanted = session->profiled_runs && is_being_read(now_ns());
    int file = wanted ? open(path, O_WRONLY | O_CREAT | O_EXCL, 0600) : -1;
    if (file >= 0) dup2(file, session->descriptor);
    write_profile(session, path, "layerscope");
    return session;
}

bool end_profile(Session *session) {
    ProfilerState state = PROFILER_OURS;
    if (!atomic_compare_exchange_strong(&session->profiler, &state, PROFILER_ENDING)) return state != PROFILER_STUCK;
    bool ended = true;
    pthread_mutex_lock(&ending);
    if (session->descriptor < 0)
        write_profile(session, NULL, "layerscope");
    else
        ended = on_own_thread(write_with_private_descriptors, session);
    pthread_mutex_unlock(&ending);
    session->profiler = ended ? PROFILER_OFF : PROFILER_STUCK;
    return ended;
}

void end_programs_profile(Session *session) {
    if (session->profiler == PROFILER_PROGRAMS) write_profile(session, NULL, "program");
}

void *profiling_run_options(char *prefix) {
    void *options;
    if (!has_room_for(PROFILE_BYTES) || !succeeded(ORT(CreateRunOptions)(&options))) return NULL;
    scratch_path(prefix, "run");
    if (succeeded(ORT(RunOptionsEnableProfiling)(options, prefix))) return options;
    ORT(ReleaseRunOptions)(options);
    return NULL;
}

void send_run_profile(Session *session, const Run *run, const char *prefix) {
    Buffer body = {0};
    append_field(&body, "prefix", prefix);
    append_number(&body, "origin", run->start);
    send_message(MESSAGE_ORT_PROFILE, session->model.id, &body);
    free_buffer(&body);
}
