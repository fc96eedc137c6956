/* What both engines share: telling the reader of a model, and choosing the runs that get layer times. */
#include "shim.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The rules of engine/schedule.py. They are here too because the choice must be made before the run starts. */
static const double BUDGET_SHARE = 0.01, SHORTEST_GAP = 2, USUAL_GAP = 25, RUNS_PER_GAP = 10;
enum { UNCHARGED_RUNS = 8, RUNS_BEFORE_THINNING = 1000 };
/* An estimate of the reader's cost for a profiled run, which cannot be measured from this process. */
static const double READER_COST_NS = 2e6;

void init_model(Model *model) {
    static _Atomic uint32_t count;
    model->id = ++count;
    model->random = now_ns() | 1;
    append_field(&model->description, "program", program_invocation_short_name);
}

void describe_file(Buffer *description, const char *path) {
    char folder[PATH_MAX];
    struct stat file;
    append_field(description, "path", path);
    append_field(description, "folder", getcwd(folder, sizeof folder));
    if (!stat(path, &file))
        append_number(description, "modified", file.st_mtim.tv_sec * 1000000000LL + file.st_mtim.tv_nsec);
}

bool announce(Model *model) {
    lock();
    uint32_t channel = open_channel();
    if (channel != model->channel && send_message(MESSAGE_MODEL, model->id, &model->description)) {
        model->channel = channel;
        for (size_t at = 0; at < COUNT(model->sent_shapes); at++) model->sent_shapes[at] = 0;
        memset(model->classes, 0, sizeof model->classes);
    }
    bool announced = channel && channel == model->channel;
    unlock();
    return announced;
}

void send_release(const Model *model) {
    if (is_being_read(now_ns())) send_message(MESSAGE_RELEASED, model->id, &(Buffer){0});
}

/* Sizes within a factor of two share a class. */
static SizeClass *class_of(Model *model, int64_t size) {
    return &model->classes[size > 0 ? 64 - __builtin_clzll(size) : 0];
}

static double larger(double a, double b) { return a > b ? a : b; }

/* From 0 to 1. Using the C library's generator would change the program's own random sequence. */
static double draw(Model *model) {
    model->random = model->random * 6364136223846793005u + 1442695040888963407u;
    return (model->random >> 11) / (double)(1ull << 53);
}

/* Chooses the first and third runs of a class, and then random ones, to avoid aliasing with the program. */
static bool choose_at_random(Model *model, const SizeClass *class) {
    int64_t runs = class->plain_runs + class->profiled_runs;
    if (runs < 3 || !class->plain_runs || !class->profiled_runs) return runs != 1 && class->profiled_runs < 2;
    double gap = larger(SHORTEST_GAP, runs < USUAL_GAP * RUNS_PER_GAP ? runs / RUNS_PER_GAP : USUAL_GAP);
    gap *= larger(1, (double)class->profiled_runs / RUNS_BEFORE_THINNING);
    if (class->profiled_runs >= UNCHARGED_RUNS) {
        double plain = class->plain_ns / class->plain_runs;
        double cost = READER_COST_NS + larger(0, class->profiled_ns / class->profiled_runs - plain);
        gap = larger(gap, cost / (BUDGET_SHARE * plain));
    }
    return draw(model) * gap < 1;
}

static bool choose_first_runs(Model *model) {
    int64_t now = now_ns();
    if (now >= model->next_stretch_ns) {
        model->runs_left = settings.runs;
        model->stretch_end_ns = now + settings.stretch_ns;
    }
    if (model->runs_left <= 0 || now >= model->stretch_end_ns) return false;
    int64_t end = --model->runs_left ? model->stretch_end_ns : now;
    model->next_stretch_ns = settings.period_ns ? end + settings.period_ns : INT64_MAX;
    return true;
}

bool should_profile(Model *model, int64_t size) {
    lock();
    bool chosen = settings.runs == AT_RANDOM ? choose_at_random(model, class_of(model, size)) : choose_first_runs(model);
    chosen = chosen && is_being_read(now_ns());
    unlock();
    return chosen;
}

void count_run(Model *model, Run *run) {
    run->model = model->id;
    run->thread = current_thread();
    lock();
    run->number = model->runs++;
    SizeClass *class = class_of(model, run->size);
    *(run->profiled ? &class->profiled_runs : &class->plain_runs) += 1;
    *(run->profiled ? &class->profiled_ns : &class->plain_ns) += run->end - run->start;
    unlock();
}
