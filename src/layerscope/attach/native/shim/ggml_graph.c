/* Copies out a ggml graph: its nodes in order, each after the weights and inputs that it reads. */
#include "llama_cpp.h"

#include <string.h>

#define GGML_FUNCTIONS(X)                                                   \
    X(int, graph_n_nodes, void *graph)                                      \
    X(Tensor *, graph_node, void *graph, int index)                         \
    X(const char *, get_name, const Tensor *tensor)                         \
    X(const char *, op_desc, const Tensor *tensor)                          \
    X(const char *, type_name, int type)                                    \
    X(size_t, row_size, int type, int64_t length)                           \
    X(int64_t, nelements, const Tensor *tensor)                             \
    X(size_t, tensor_overhead, void)                                        \
    X(const char *, backend_name, void *backend)                            \
    X(int, backend_sched_get_n_backends, void *scheduler)                   \
    X(void *, backend_sched_get_backend, void *scheduler, int index)        \
    X(void *, backend_sched_get_tensor_backend, void *scheduler, Tensor *tensor)

/* A tensor's overhead is its structure and the header of a ggml object. */
enum { OBJECT_BYTES = 32 };

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    GGML_FUNCTIONS(DECLARE)
    const char *(*version)(void);
} ggml;

bool find_ggml(void *function) {
    bool found = true;
#define FIND(result, name, ...) found = found && (ggml.name = find_beside(function, "ggml_" #name));
    GGML_FUNCTIONS(FIND)
    ggml.version = find_beside(function, "ggml_version");
    return found;
}

const char *ggml_version_text(void) { return ggml.version ? ggml.version() : ""; }

bool has_asynchronous_device(void *scheduler) {
    for (int at = 0; at < ggml.backend_sched_get_n_backends(scheduler); at++) {
        const char *name = ggml.backend_name(ggml.backend_sched_get_backend(scheduler, at));
        if (strcmp(name, "CPU") && strcmp(name, "BLAS")) return true;
    }
    return false;
}

/* If the size, dimensions and name are at the expected offsets, so are the fields between them. */
static bool has_known_layout(const Tensor *node) {
    return ggml.tensor_overhead() == sizeof *node + OBJECT_BYTES && ggml.get_name(node) == node->name &&
           ggml.nelements(node) == node->ne[0] * node->ne[1] * node->ne[2] * node->ne[3];
}

#define COPY_TEXT(field, text) strncpy(field, text, sizeof field - 1)

static void append_tensor(Buffer *buffer, const Tensor *tensor, void *backend) {
    GraphTensor copy = {.address = (uintptr_t)tensor, .row_bytes = ggml.row_size(tensor->type, tensor->ne[0])};
    memcpy(copy.sources, tensor->src, sizeof copy.sources);
    memcpy(copy.dimensions, tensor->ne, sizeof copy.dimensions);
    memcpy(copy.name, tensor->name, strnlen(tensor->name, sizeof copy.name));
    COPY_TEXT(copy.op, ggml.op_desc(tensor));
    COPY_TEXT(copy.type, ggml.type_name(tensor->type));
    COPY_TEXT(copy.backend, backend ? ggml.backend_name(backend) : "");
    append(buffer, &copy, sizeof copy);
}

bool send_graph(Context *context, void *scheduler, void *graph) {
    int nodes = ggml.graph_n_nodes(graph);
    if (nodes && !has_known_layout(ggml.graph_node(graph, 0))) {
        give_up_on_layers(context, "ggml_tensor");
        return false;
    }
    Buffer *copy = &context->next_graph, *sent = &context->sent_graph;
    copy->size = 0;
    for (int at = 0; at < nodes; at++) {
        Tensor *node = ggml.graph_node(graph, at);
        for (size_t source = 0; source < COUNT(node->src); source++)
            if (node->src[source] && !node->src[source]->op) append_tensor(copy, node->src[source], NULL);
        append_tensor(copy, node, ggml.backend_sched_get_tensor_backend(scheduler, node));
    }
    if (copy->size && copy->size == sent->size && !memcmp(copy->data, sent->data, copy->size)) return true;
    if (!send_message(MESSAGE_GGML_GRAPH, context->model.id, copy)) return false;
    Buffer previous = *sent;
    *sent = *copy;
    *copy = previous;
    return true;
}
