/* Times ONNX Runtime's runs, and notes the shapes of their inputs. */
#include "ort.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIMENSIONS = 12 };
/* A session's profiler cannot start again, and no run is plain until it ends. By default it gets this much. */
enum { FEWEST_FIRST_RUNS = 8, MOST_FIRST_RUNS = 25, FIRST_RUNS_NS = 500000000 };

typedef struct {
    int type;
    /* -1 for what is not a tensor. */
    int rank;
    int64_t dimensions[MOST_DIMENSIONS];
} Shape;

/* A run's inputs: the program's values or, for a binding, their shapes. */
typedef struct {
    size_t count;
    const char *const *names;
    void *const *values;
    Shape *shapes;
} Inputs;

static Map bindings;

static bool read_shape(void *value, Shape *shape) {
    int has_value = 0, is_tensor = 0;
    size_t rank = 0;
    if (!value || !succeeded(ORT(HasValue)(value, &has_value)) || !has_value ||
        !succeeded(ORT(IsTensor)(value, &is_tensor)) || !is_tensor)
        return false;
    bool read;
    if (ort.release >= SINCE_SHAPE_REFERENCE) {
        const int64_t *dimensions;
        read = succeeded(ORT(GetTensorElementTypeAndShapeDataReference)(value, &shape->type, &dimensions, &rank)) &&
               rank <= MOST_DIMENSIONS;
        for (size_t at = 0; read && at < rank; at++) shape->dimensions[at] = dimensions[at];
    } else {
        void *info;
        if (!succeeded(ORT(GetTensorTypeAndShape)(value, &info))) return false;
        read = succeeded(ORT(GetTensorElementType)(info, &shape->type)) &&
               succeeded(ORT(GetDimensionsCount)(info, &rank)) && rank <= MOST_DIMENSIONS &&
               succeeded(ORT(GetDimensions)(info, shape->dimensions, rank));
        ORT(ReleaseTensorTypeAndShapeInfo)(info);
    }
    shape->rank = rank;
    return read;
}

static void get_shape(const Inputs *inputs, size_t at, Shape *shape) {
    if (inputs->shapes)
        *shape = inputs->shapes[at];
    else if (!read_shape(inputs->values[at], shape))
        *shape = (Shape){.rank = -1};
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static const char *name_of(const Inputs *inputs, size_t at) { return inputs->names[at] ? inputs->names[at] : ""; }

/* Fills in the run's shape and size. A shape's details are sent only when it is new, or has been forgotten. */
static void tag_shape(Model *model, const Inputs *inputs, Run *run) {
    Shape shape;
    run->shape = 1;
    for (size_t at = 0; at < inputs->count; at++) {
        get_shape(inputs, at, &shape);
        for (const char *letter = name_of(inputs, at); *letter; letter++) run->shape = run->shape * 131 + *letter;
        run->shape = mix(mix(run->shape, shape.type), shape.rank);
        uint64_t elements = shape.rank >= 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            run->shape = mix(run->shape, shape.dimensions[axis]);
            elements *= shape.dimensions[axis];
        }
        run->size += elements;
    }
    _Atomic uint64_t *sent = &model->sent_shapes[run->shape % COUNT(model->sent_shapes)];
    if (*sent == run->shape) return;
    Buffer body = {0};
    append(&body, &run->shape, sizeof run->shape);
    for (size_t at = 0; at < inputs->count; at++) {
        get_shape(inputs, at, &shape);
        append_text(&body, name_of(inputs, at));
        append(&body, &shape, offsetof(Shape, dimensions) + (shape.rank > 0 ? shape.rank : 0) * sizeof(int64_t));
    }
    if (send_message(MESSAGE_SHAPE, model->id, &body)) *sent = run->shape;
    free_buffer(&body);
}

/* The arguments of Run or, if there is a binding, of RunWithBinding. */
typedef struct {
    void *session, *options, *binding;
    Inputs inputs;
    void *output_names, *outputs;
    size_t output_count;
} Call;

static Status run_really(const Call *call, void *options) {
    if (call->binding) return ORT(RunWithBinding)(call->session, options, call->binding);
    return ORT(Run)(call->session, options, call->inputs.names, call->inputs.values, call->inputs.count,
                    call->output_names, call->output_count, call->outputs);
}

/* A program's own run options cannot be copied, and other threads may be using them. */
static bool can_profile_alone(const Call *call) { return ort.release >= SINCE_RUN_PROFILING && !call->options; }

static Status run_timed(Session *session, const Call *call, void *options, Run *run) {
    run->start = now_ns();
    Status status = run_really(call, options);
    run->end = now_ns();
    if (!status) {
        count_run(&session->model, run);
        send_run(run);
    }
    return status;
}

static bool has_enough_runs(const Call *call, int64_t runs, int64_t elapsed_ns) {
    /* The engine holds about 2 kB for each node of each run until the profile ends. */
    if (elapsed_ns >= settings.stretch_ns) return true;
    if (settings.runs != AT_RANDOM) return runs >= settings.runs;
    return can_profile_alone(call) || runs >= (elapsed_ns < FIRST_RUNS_NS ? MOST_FIRST_RUNS : FEWEST_FIRST_RUNS);
}

/* The schedule asks for layer times from later runs, which cannot be profiled. */
static void tell_of_first_runs(Session *session) {
    if (session->told_of_first_runs || (settings.runs != AT_RANDOM && !settings.period_ns)) return;
    session->told_of_first_runs = true;
    if (session->profiled_runs)
        send_problem(session->model.id, ort.release < SINCE_RUN_PROFILING ? "old_ort" : "run_options", ort.version);
}

static Status run_under_session_profiler(Session *session, const Call *call, Run *run) {
    run->profiled = true;
    session->running++;
    should_profile(&session->model, run->size); /* The schedule counts this run as one of its own. */
    Status status = run_timed(session, call, call->options, run);
    int64_t unset = 0, runs = ++session->profiled_runs;
    atomic_compare_exchange_strong(&session->first_run_ns, &unset, run->start);
    if (has_enough_runs(call, runs, run->end - session->first_run_ns)) end_profile(session);
    session->running--;
    return status;
}

/* Not inlined, so that other runs do not need the stack for its buffer. */
__attribute__((noinline)) static Status run_profiled_alone(Session *session, const Call *call, Run *run) {
    char prefix[PATH_MAX];
    void *options = profiling_run_options(prefix);
    run->profiled = options != NULL;
    Status status = run_timed(session, call, options, run);
    if (options) {
        ORT(ReleaseRunOptions)(options);
        send_run_profile(session, run, prefix);
    }
    return status;
}

static Status run_and_record(const Call *call) {
    Session *session = map_get(&sessions, call->session);
    if (!session) return run_really(call, call->options);
    Run run = {0};
    if (announce(&session->model)) tag_shape(&session->model, &call->inputs, &run);
    if (session->profiler != PROFILER_OFF) return run_under_session_profiler(session, call, &run);
    if (!can_profile_alone(call))
        tell_of_first_runs(session);
    else if (should_profile(&session->model, run.size))
        return run_profiled_alone(session, call, &run);
    run.profiled = options_profile_runs(call->options);
    return run_timed(session, call, call->options, &run);
}

static Status run(void *session, void *options, const char *const *names, void *const *values, size_t count,
                  void *output_names, size_t output_count, void *outputs) {
    return run_and_record(&(Call){session, options, NULL, {count, names, values, NULL}, output_names, outputs, output_count});
}

static Status run_with_binding(void *session, void *options, void *binding) {
    Inputs *inputs = map_get(&bindings, binding);
    return run_and_record(&(Call){session, options, binding, .inputs = inputs ? *inputs : (Inputs){0}});
}

/* These runs are not recorded, so nothing would ever end the session's profile. */
static Status run_async(void *handle, void *options, void *names, void *inputs, size_t count, void *output_names,
                        size_t output_count, void *outputs, void *callback, void *data) {
    Session *session = map_get(&sessions, handle);
    if (session && !atomic_exchange(&session->ran_async, true)) {
        end_profile(session);
        send_problem(0, "run_async", NULL);
    }
    return ORT(RunAsync)(handle, options, names, inputs, count, output_names, output_count, outputs, callback, data);
}

static void forget_inputs(void *binding) {
    Inputs *inputs = map_take(&bindings, binding);
    if (!inputs) return;
    for (size_t at = 0; at < inputs->count; at++) free((void *)inputs->names[at]);
    free((void *)inputs->names);
    free(inputs->shapes);
    free(inputs);
}

/* The shape kept for the input of this name, which is added if it is new. NULL if memory has run out. */
static Shape *bound_shape(Inputs *inputs, const char *name) {
    for (size_t at = 0; at < inputs->count; at++)
        if (!strcmp(inputs->names[at], name)) return &inputs->shapes[at];
    const char **names = realloc((void *)inputs->names, (inputs->count + 1) * sizeof *names);
    if (names) inputs->names = names;
    Shape *shapes = realloc(inputs->shapes, (inputs->count + 1) * sizeof *shapes);
    if (shapes) inputs->shapes = shapes;
    return names && shapes && (names[inputs->count] = strdup(name)) ? &shapes[inputs->count++] : NULL;
}

static Status bind_input(void *binding, const char *name, void *value) {
    Status status = ORT(BindInput)(binding, name, value);
    if (status) return status;
    Inputs *inputs = map_get_or_add(&bindings, binding, sizeof *inputs);
    Shape *shape = inputs ? bound_shape(inputs, name) : NULL;
    if (shape) get_shape(&(Inputs){.values = &value}, 0, shape);
    return NULL;
}

static void clear_inputs(void *binding) {
    forget_inputs(binding);
    ORT(ClearBoundInputs)(binding);
}

static void release_binding(void *binding) {
    forget_inputs(binding);
    ORT(ReleaseIoBinding)(binding);
}

void wrap_runs(void) {
    WRAP(Run, run);
    WRAP(RunWithBinding, run_with_binding);
    WRAP(BindInput, bind_input);
    WRAP(ClearBoundInputs, clear_inputs);
    WRAP(ReleaseIoBinding, release_binding);
    if (ort.release >= SINCE_RUN_ASYNC) WRAP(RunAsync, run_async);
}
