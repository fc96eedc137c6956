/* What a process shares with `layerscope record`. channel.py describes the same layouts. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

enum { HEADER_BYTES = 4096, RUN_RING_BYTES = 8 << 20, MESSAGE_RING_BYTES = 8 << 20 };

/* `written` and `read` count bytes since the start. What does not fit is counted in `dropped`. */
typedef struct {
    _Atomic uint64_t written, read, dropped;
} Ring;

/* The file is this header, the ring of runs, and the ring of messages. */
typedef struct {
    Ring runs, messages;
    _Atomic int64_t last_read_ns;
} Header;

typedef struct {
    int64_t start, end, number;
    /* A hash of the input shapes, and the number of elements in the inputs. */
    uint64_t shape;
    int64_t size;
    uint32_t model, thread;
    uint64_t profiled;
} Run;

/* "Fields" are keys and values in turn, each ended by a zero byte. */
typedef enum {
    MESSAGE_MODEL = 1,   /* Fields. */
    MESSAGE_PROBLEM,     /* Fields. */
    MESSAGE_SHAPE,       /* The hash, then for each input its name, type, rank and dimensions. */
    MESSAGE_ORT_PROFILE, /* Fields. */
    MESSAGE_GGML_GRAPH,  /* GraphTensors. */
    MESSAGE_GGML_EVENTS, /* Events of one computation of the latest graph. */
    MESSAGE_LLAMA_STEP,  /* A Step, then Sequences. */
    MESSAGE_RELEASED,    /* Empty. */
    MESSAGE_USAGE,       /* A Usage. */
} MessageKind;

typedef struct {
    uint32_t kind, model, size;
} MessageHeader;

/* All that the process has used, as it exits. Afterwards the reader could no longer look that up. */
typedef struct {
    int64_t time, cpu_us, minor_faults, major_faults, voluntary_switches, involuntary_switches;
} Usage;

typedef struct {
    uint64_t address, sources[10];
    int64_t dimensions[4];
    uint64_t row_bytes;
    char name[64], op[24], type[16], backend[24];
} GraphTensor;

/* `what` is one of these, or the address of a node that starts. */
enum { EVENT_NODE_END, EVENT_CPU_START, EVENT_CPU_END, EVENT_GRAPH_START, EVENT_GRAPH_END };

typedef struct {
    uint64_t what;
    int64_t time;
} Event;

/* One call of llama_decode or llama_encode. */
typedef struct {
    Run run;
    int32_t threads, batch_threads, asynchronous, warmup;
} Step;

/* Consecutive tokens of a batch that belong to one sequence. `length` is the sequence's after the step. */
typedef struct {
    int32_t id, tokens, outputs, length;
} Sequence;
