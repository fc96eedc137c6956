/* The part of ggml and llama.cpp that we use. Their layouts change, so each is checked before it is relied on. */
#pragma once
#include "shim.h"

typedef struct Tensor {
    int type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int op;
    int32_t op_params[16], flags;
    struct Tensor *src[10], *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
} Tensor;

/* The start of a ggml_cplan. */
typedef struct {
    size_t work_size;
    void *work_data;
    int n_threads;
    void *threadpool;
    bool (*abort_callback)(void *data);
    void *abort_callback_data;
} Plan;

/* Structures that are passed by value get spare room, so that fields which a later build adds pass through. */
typedef struct {
    int32_t n_tokens, *token;
    float *embd;
    int32_t *pos, *n_seq_id, **seq_id;
    int8_t *logits;
    void *spare[9];
} Batch;

typedef struct {
    void *spare[24];
} ModelParameters;

/* What we keep for one llama_context. The engine allows only one thread at a time to use it. */
typedef struct {
    Model model;
    bool warmup, without_layers;
    /* The step under way. `events` is empty unless one of its graphs is being profiled. */
    Step step;
    Buffer sequences, events;
    void *scheduler;
    Buffer sent_graph, next_graph;
} Context;

/* llama.c */

/* The context whose step this thread is in, or NULL. */
Context *current_context(void);
void finish_pending_step(void *scheduler);
void give_up_on_layers(Context *context, const char *structure);

/* ggml_graph.c */

/* Finds ggml's functions beside this one, once. False if any is missing. */
bool find_ggml(void *function);
const char *ggml_version_text(void);
bool has_asynchronous_device(void *scheduler);
/* Sends the graph unless it is the one that this context sent last. False if the reader does not have it. */
bool send_graph(Context *context, void *scheduler, void *graph);
