/* Times llama.cpp's steps, and notes which tokens of which sequences each one held. */
#include "llama_cpp.h"

#include <sched.h>
#include <stdlib.h>

enum { DECODE, ENCODE, LOAD_MODEL, FREE_MODEL, FREE_CONTEXT, SET_WARMUP };

#define LLAMA_FUNCTIONS(X)                                                            \
    X(Batch, batch_get_one, int32_t *tokens, int32_t count)                           \
    X(void *, get_model, void *context)                                               \
    X(void *, get_memory, void *context)                                              \
    X(int32_t, memory_seq_pos_max, void *memory, int32_t sequence)                    \
    X(int32_t, model_desc, void *model, char *text, size_t size)                      \
    X(int32_t, n_threads, void *context)                                              \
    X(int32_t, n_threads_batch, void *context)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    LLAMA_FUNCTIONS(DECLARE)
} llama;

/* Each llama_context's Context; the same, by scheduler, while a step is pending; and each model's fields. */
static Map contexts, pending, models;
static THREAD_LOCAL void *current_handle;

static bool is_known_build(void *function) {
    bool found = find_ggml(function);
#define FIND(result, name, ...) found = found && (llama.name = find_beside(function, "llama_" #name));
    LLAMA_FUNCTIONS(FIND)
    if (!found) return false;
    int32_t tokens[3];
    Batch batch = llama.batch_get_one(tokens, 3);
    return batch.n_tokens == 3 && batch.token == tokens && !batch.embd && !batch.pos && !batch.n_seq_id &&
           !batch.seq_id && !batch.logits;
}

/* Only the first copy of the engine that takes a step is recorded. */
static bool is_watched(void *function, int symbol) {
    static _Atomic(const char *) chosen;
    static _Atomic(void *) watched[ENCODE + 1], refused;
    static _Atomic enum { CHECKING, KNOWN, UNKNOWN } build;
    if (function == watched[symbol]) return true;
    if (function == refused || !open_channel()) return false;
    const char *library = library_of(function), *first = NULL;
    if (atomic_compare_exchange_strong(&chosen, &first, library)) build = is_known_build(function) ? KNOWN : UNKNOWN;
    while (build == CHECKING) sched_yield();
    if (library == chosen && build == KNOWN) return watched[symbol] = function;
    refused = function;
    send_problem(0, library == chosen ? "llama_version" : "second_engine", library);
    return false;
}

static Context *context_of(void *handle) {
    Context *context = map_get_or_add(&contexts, handle, sizeof *context);
    if (!context || context->model.id) return context;
    init_model(&context->model);
    Buffer *description = &context->model.description, *loaded = map_get(&models, llama.get_model(handle));
    char summary[256] = "";
    llama.model_desc(llama.get_model(handle), summary, sizeof summary);
    append_field(description, "engine", "llama.cpp");
    append_field(description, "version", ggml_version_text());
    append_field(description, "summary", summary);
    if (loaded && !loaded->failed) append(description, loaded->data, loaded->size);
    return context;
}

Context *current_context(void) { return current_handle ? map_get(&contexts, current_handle) : NULL; }

void give_up_on_layers(Context *context, const char *structure) {
    context->without_layers = true;
    send_problem(context->model.id, "ggml_layout", structure);
}

static void list_sequences(Context *context, void *handle, const Batch *batch) {
    void *memory = llama.get_memory(handle);
    Sequence sequence = {0};
    for (int32_t at = 0; at < batch->n_tokens; at++) {
        sequence.id = batch->seq_id ? batch->seq_id[at][0] : 0;
        sequence.tokens++;
        bool is_last = at == batch->n_tokens - 1;
        sequence.outputs += batch->logits ? batch->logits[at] != 0 : is_last;
        if (is_last || (batch->seq_id && batch->seq_id[at + 1][0] != sequence.id)) {
            sequence.length = memory ? llama.memory_seq_pos_max(memory, sequence.id) + 1 : 0;
            append(&context->sequences, &sequence, sizeof sequence);
            sequence = (Sequence){0};
        }
    }
}

static void send_step(Context *context) {
    count_run(&context->model, &context->step.run);
    Buffer body = {.failed = context->sequences.failed};
    append(&body, &context->step, sizeof context->step);
    append(&body, context->sequences.data, context->sequences.size);
    send_message(MESSAGE_LLAMA_STEP, context->model.id, &body);
    free_buffer(&body);
}

/* A device works on after the call returns, so such a step ends when the program has waited for it. */
void finish_pending_step(void *scheduler) {
    Context *context = map_take(&pending, scheduler);
    if (!context) return;
    context->step.run.end = now_ns();
    send_step(context);
}

/* The program has gone on without waiting, so the step ends where its call did. */
static void abandon_pending_step(Context *context) {
    if (map_get(&pending, context->scheduler) == context) send_step(map_take(&pending, context->scheduler));
}

/* llama-server feeds this batch as it starts, to learn whether it can remove tokens from the cache. */
static bool is_cache_test(const Batch *batch) {
    return batch->n_tokens == 2 && batch->token && !batch->token[0] && !batch->token[1];
}

static int32_t take_step(int symbol, void *caller, void *handle, Batch *batch) {
    int32_t (*real)(void *, Batch) = real_function(&llama_symbols[symbol], caller);
    Context *context = handle && is_watched(real, symbol) ? context_of(handle) : NULL;
    uint32_t channel = context ? context->model.channel : 0;
    if (!context || !announce(&context->model)) return real(handle, *batch);
    if (channel != context->model.channel) context->sent_graph.size = 0;
    abandon_pending_step(context);
    context->events.size = context->sequences.size = 0;
    context->step = (Step){.threads = llama.n_threads(handle), .batch_threads = llama.n_threads_batch(handle),
                           .warmup = context->warmup || is_cache_test(batch)};
    Run *run = &context->step.run;
    run->size = batch->n_tokens;
    run->profiled = !context->without_layers && should_profile(&context->model, run->size);

    current_handle = handle;
    run->start = now_ns();
    int32_t status = real(handle, *batch);
    run->end = now_ns();
    current_handle = NULL;

    if (status) return status;
    list_sequences(context, handle, batch);
    if (!context->step.asynchronous || !map_put(&pending, context->scheduler, context)) send_step(context);
    return status;
}

EXPORT int32_t llama_decode(void *handle, Batch batch) { return take_step(DECODE, CALLER, handle, &batch); }

EXPORT int32_t llama_encode(void *handle, Batch batch) { return take_step(ENCODE, CALLER, handle, &batch); }

EXPORT void llama_set_warmup(void *handle, bool warmup) {
    Context *context = map_get_or_add(&contexts, handle, sizeof *context);
    if (context) context->warmup = warmup;
    REAL(llama_symbols[SET_WARMUP], llama_set_warmup)(handle, warmup);
}

EXPORT void llama_free(void *handle) {
    Context *context = map_take(&contexts, handle);
    if (context) {
        abandon_pending_step(context);
        send_release(&context->model);
        Buffer *buffers[] = {&context->model.description, &context->sequences, &context->events,
                             &context->sent_graph, &context->next_graph};
        for (size_t at = 0; at < COUNT(buffers); at++) free_buffer(buffers[at]);
        free(context);
    }
    REAL(llama_symbols[FREE_CONTEXT], llama_free)(handle);
}

static void forget_model(void *model) {
    Buffer *fields = map_take(&models, model);
    if (fields) free_buffer(fields);
    free(fields);
}

EXPORT void *llama_model_load_from_file(const char *path, ModelParameters parameters) {
    open_channel(); /* Now, so that the reader sets itself up during the load and not during a step. */
    int64_t start = now_ns();
    void *model = REAL(llama_symbols[LOAD_MODEL], llama_model_load_from_file)(path, parameters);
    forget_model(model);
    Buffer *fields = model ? map_get_or_add(&models, model, sizeof *fields) : NULL;
    if (fields) {
        append_number(fields, "load_ns", now_ns() - start);
        append_number(fields, "loaded_at", start);
        describe_file(fields, path);
    }
    return model;
}

EXPORT void llama_model_free(void *model) {
    forget_model(model);
    REAL(llama_symbols[FREE_MODEL], llama_model_free)(model);
}

Symbol llama_symbols[] = {
    [DECODE] = SYMBOL(llama_decode),
    [ENCODE] = SYMBOL(llama_encode),
    [LOAD_MODEL] = SYMBOL(llama_model_load_from_file),
    [FREE_MODEL] = SYMBOL(llama_model_free),
    [FREE_CONTEXT] = SYMBOL(llama_free),
    [SET_WARMUP] = SYMBOL(llama_set_warmup),
    {0},
};
