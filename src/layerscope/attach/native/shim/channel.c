/* Two bounded rings in a shared file, one file to a process. What is in them outlives a kill or an exec. */
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FILE_BYTES = HEADER_BYTES + RUN_RING_BYTES + MESSAGE_RING_BYTES };
static const int64_t READER_TIMEOUT_NS = 10000000000;

Settings settings;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* The lock is recursive: a signal handler may call exit(), whose destructors release the engine's objects. */
static THREAD_LOCAL int lock_depth;
static Header *header;
static bool configured, tried_to_open;
static uint32_t generation = 1;
static THREAD_LOCAL uint32_t thread_id;

void lock(void) {
    if (!lock_depth++) pthread_mutex_lock(&mutex);
}

void unlock(void) {
    if (lock_depth == 1) pthread_mutex_unlock(&mutex);
    lock_depth--;
}

static void restart_in_child(void) {
    if (header) munmap(header, FILE_BYTES);
    header = NULL;
    tried_to_open = false;
    thread_id = 0;
    generation++;
    unlock();
}

/* Runs at start-up, since the program may clear its environment. An earlier constructor may call it too. */
__attribute__((constructor)) static void configure(void) {
    if (configured) return;
    configured = true;
    char *text = getenv("LAYERSCOPE_NATIVE");
    if (!text) return;
    settings.runs = strtoll(text, &text, 10);
    settings.stretch_ns = strtoll(text, &text, 10);
    settings.period_ns = strtoll(text, &text, 10);
    if (*text == ' ' && strlen(text) < sizeof settings.folder) strcpy(settings.folder, text + 1);
    pthread_atfork(lock, unlock, restart_in_child);
}

void scratch_path(char *path, const char *purpose) {
    static _Atomic unsigned count;
    snprintf(path, PATH_MAX, "%s/%s-%d-%lld-%u", settings.folder, purpose, getpid(), (long long)now_ns(), count++);
}

/* A write past the limit on file sizes would raise SIGXFSZ, and the program's own files need room too. */
bool has_room_for(size_t bytes) {
    struct rlimit limit;
    struct statvfs disk;
    return !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur >= bytes && !statvfs(settings.folder, &disk) &&
           (uint64_t)disk.f_bavail * disk.f_frsize / 2 >= bytes;
}

static Header *map_new_file(void) {
    char draft[PATH_MAX], path[PATH_MAX];
    scratch_path(draft, "unopened");
    scratch_path(path, "channel");
    int file = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return NULL;
    /* The space is reserved now: on a full disk, the first write to a page would raise SIGBUS. */
    bool reserved = has_room_for(FILE_BYTES) && !posix_fallocate(file, 0, FILE_BYTES);
    Header *mapped = reserved ? mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    /* The mapping keeps this lock, so the reader can tell when the process has ended. */
    flock(file, LOCK_SH);
    close(file);
    if (mapped == MAP_FAILED) return NULL; /* The unfinished file shows the reader that this failed. */
    /* Read-ahead would otherwise stall one call for as long as it takes to clear megabytes. */
    madvise(mapped, FILE_BYTES, MADV_RANDOM);
    mapped->last_read_ns = now_ns();
    rename(draft, path);
    return mapped;
}

uint32_t open_channel(void) {
    lock();
    if (!tried_to_open) {
        int program_errno = errno;
        tried_to_open = true;
        configure();
        header = *settings.folder ? map_new_file() : NULL;
        errno = program_errno;
    }
    uint32_t channel = header ? generation : 0;
    unlock();
    return channel;
}

bool is_being_read(int64_t now) { return header && now - header->last_read_ns < READER_TIMEOUT_NS; }

static void copy_in(char *ring, size_t capacity, uint64_t position, const void *data, size_t size) {
    size_t at = position % capacity, first = size < capacity - at ? size : capacity - at;
    if (first) memcpy(ring + at, data, first);
    if (size > first) memcpy(ring, (const char *)data + first, size - first);
}

static bool has_space(Ring *ring, size_t capacity, size_t size) {
    bool fits = ring->written - ring->read + size <= capacity;
    if (!fits) ring->dropped++;
    return fits;
}

bool send_message(MessageKind kind, uint32_t model, const Buffer *body) {
    MessageHeader start = {kind, model, body->size};
    size_t size = body->failed ? MESSAGE_RING_BYTES + 1 : sizeof start + body->size;
    lock();
    bool sent = open_channel() && has_space(&header->messages, MESSAGE_RING_BYTES, size);
    if (sent) {
        char *ring = (char *)header + HEADER_BYTES + RUN_RING_BYTES;
        uint64_t position = header->messages.written;
        copy_in(ring, MESSAGE_RING_BYTES, position, &start, sizeof start);
        copy_in(ring, MESSAGE_RING_BYTES, position + sizeof start, body->data, body->size);
        atomic_store_explicit(&header->messages.written, position + size, memory_order_release);
    }
    unlock();
    return sent;
}

void send_run(Run *run) {
    lock();
    if (header && has_space(&header->runs, RUN_RING_BYTES, sizeof *run)) {
        uint64_t position = header->runs.written;
        copy_in((char *)header + HEADER_BYTES, RUN_RING_BYTES, position, run, sizeof *run);
        atomic_store_explicit(&header->runs.written, position + sizeof *run, memory_order_release);
    }
    unlock();
}

__attribute__((destructor)) static void send_usage(void) {
    struct rusage used;
    if (!header || getrusage(RUSAGE_SELF, &used)) return;
    int64_t cpu_us = clock_ns(CLOCK_PROCESS_CPUTIME_ID) / 1000;
    Usage usage = {now_ns(), cpu_us, used.ru_minflt, used.ru_majflt, used.ru_nvcsw, used.ru_nivcsw};
    send_message(MESSAGE_USAGE, 0, &(Buffer){.data = (char *)&usage, .size = sizeof usage});
}

uint32_t current_thread(void) { return thread_id ? thread_id : (thread_id = syscall(SYS_gettid)); }

void send_problem(uint32_t model, const char *problem, const char *detail) {
    Buffer body = {0};
    append_field(&body, problem, detail);
    send_message(MESSAGE_PROBLEM, model, &body);
    free_buffer(&body);
}
