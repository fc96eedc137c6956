/* Times the nodes of a graph on ggml's CPU backend, without splitting the graph or stopping fusion.
 *
 * The thread that computes a graph is also the first of its workers, and only that one takes timestamps.
 * A node starts with a call of ggml_cpu_extra_compute_forward, which names it, after the barrier that ends the
 * node before. Fused nodes skip that call, so we also use the abort callback, which follows each node or fusion.
 */
#include "llama_cpp.h"

enum { SCHEDULER_COMPUTE, SCHEDULER_SYNCHRONIZE, GRAPH_COMPUTE, EXTRA_COMPUTE };

/* This thread's events, while it computes a profiled graph on the CPU. */
static THREAD_LOCAL Buffer *events;
/* Where to copy the plan to, while this thread checks the plan's layout. */
static THREAD_LOCAL Plan *probed_plan;

static void add_event(Buffer *buffer, uint64_t what) { append(buffer, &(Event){what, now_ns()}, sizeof(Event)); }

EXPORT bool ggml_cpu_extra_compute_forward(void *parameters, Tensor *node) {
    if (events) add_event(events, (uintptr_t)node);
    return REAL(ggml_symbols[EXTRA_COMPUTE], ggml_cpu_extra_compute_forward)(parameters, node);
}

static bool end_node(void *data) {
    Plan *programs = data;
    if (events) add_event(events, EVENT_NODE_END);
    return programs->abort_callback && programs->abort_callback(programs->abort_callback_data);
}

/* Has a spare CPU backend make a plan with a known callback, and sees where in the plan that lands. */
static bool plan_has_known_layout(void *function, void *graph) {
    void *(*init)(void) = find_beside(function, "ggml_backend_cpu_init");
    void (*set_callback)(void *, bool (*)(void *), void *) = find_beside(function, "ggml_backend_cpu_set_abort_callback");
    int (*compute)(void *, void *) = find_beside(function, "ggml_backend_graph_compute");
    void (*release)(void *) = find_beside(function, "ggml_backend_free");
    void *backend = init && set_callback && compute && release ? init() : NULL;
    if (!backend) return false;
    Plan plan = {0};
    set_callback(backend, end_node, &plan);
    probed_plan = &plan;
    compute(backend, graph);
    probed_plan = NULL;
    release(backend);
    return plan.abort_callback == end_node && plan.abort_callback_data == &plan;
}

EXPORT int ggml_graph_compute(void *graph, Plan *plan) {
    static _Atomic enum { UNCHECKED, KNOWN, UNKNOWN } layout;
    if (probed_plan) {
        *probed_plan = *plan;
        return 0;
    }
    int (*real)(void *, Plan *) = REAL(ggml_symbols[GRAPH_COMPUTE], ggml_graph_compute);
    /* Resolve it now, or workers would wait for the loader's lock, which this thread may hold. */
    real_function(&ggml_symbols[EXTRA_COMPUTE], real);
    Context *context = current_context();
    if (!context || !context->events.size) return real(graph, plan);
    if (layout == UNCHECKED) layout = plan_has_known_layout(real, graph) ? KNOWN : UNKNOWN;
    if (layout == UNKNOWN) {
        give_up_on_layers(context, "ggml_cplan");
        return real(graph, plan);
    }
    Plan programs = *plan;
    plan->abort_callback = end_node;
    plan->abort_callback_data = &programs;
    events = &context->events;
    add_event(events, EVENT_CPU_START);
    int status = real(graph, plan);
    add_event(events, EVENT_CPU_END);
    events = NULL;
    plan->abort_callback = programs.abort_callback;
    plan->abort_callback_data = programs.abort_callback_data;
    return status;
}

EXPORT int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph) {
    int (*real)(void *, void *) = REAL(ggml_symbols[SCHEDULER_COMPUTE], ggml_backend_sched_graph_compute_async);
    Context *context = current_context();
    if (!context) return real(scheduler, graph);
    context->scheduler = scheduler;
    context->step.asynchronous = has_asynchronous_device(scheduler);
    if (!context->step.run.profiled) return real(scheduler, graph);
    add_event(&context->events, EVENT_GRAPH_START);
    int status = real(scheduler, graph);
    add_event(&context->events, EVENT_GRAPH_END);
    if (!status && !context->without_layers && send_graph(context, scheduler, graph))
        send_message(MESSAGE_GGML_EVENTS, context->model.id, &context->events);
    context->events.size = 0;
    return status;
}

EXPORT void ggml_backend_sched_synchronize(void *scheduler) {
    REAL(ggml_symbols[SCHEDULER_SYNCHRONIZE], ggml_backend_sched_synchronize)(scheduler);
    finish_pending_step(scheduler);
}

Symbol ggml_symbols[] = {
    [SCHEDULER_COMPUTE] = SYMBOL(ggml_backend_sched_graph_compute_async),
    [SCHEDULER_SYNCHRONIZE] = SYMBOL(ggml_backend_sched_synchronize),
    [GRAPH_COMPUTE] = SYMBOL(ggml_graph_compute),
    [EXTRA_COMPUTE] = SYMBOL(ggml_cpu_extra_compute_forward),
    {0},
};
