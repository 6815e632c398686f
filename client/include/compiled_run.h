/* libcompiled's runtime: load a compiled graph, run it on DLPack tensors, and trace its steps back
 * to the source that they came from.
 *
 * Any number of threads may run a program at once; if it has state, they take turns. Errors are
 * reported as in compiled.h. Loading an artifact runs its code: load only what you trust. */
#ifndef COMPILED_RUN_H
#define COMPILED_RUN_H

#include <compiled.h>
#include <dlpack/dlpack.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Programs */

typedef struct compiled_program compiled_program;

/* These return a program that the caller owns, and that outlives its job, bytes or file. The first
 * waits for a graph job; the others take an artifact, and need no daemon. The last maps a model's
 * weights, so replace such a file only by renaming another over it. */
COMPILED_API compiled_program *compiled_program_from_job(compiled_job *job, compiled_error *error);
COMPILED_API compiled_program *compiled_program_load(const void *artifact, size_t size,
                                                     compiled_error *error);
COMPILED_API compiled_program *compiled_program_open(const char *path, compiled_error *error);

/* One region of the graph as a program of its own, which the caller owns and may keep after
 * `program`. Its ports are named after the graph's inputs, nodes and output positions. */
COMPILED_API compiled_program *compiled_program_region(const compiled_program *program,
                                                       size_t region, compiled_error *error);

/* The same graph or region, for other frozen inputs or another sequence: it shares the code and a
 * model's weights, but keeps results and state of its own, as a new one does. The caller owns it,
 * and may keep it after `program`. */
COMPILED_API compiled_program *compiled_program_copy(const compiled_program *program,
                                                     compiled_error *error);

/* Gives a model's state, such as a KV cache, the values that it had when the program was new. */
COMPILED_API void compiled_program_reset(compiled_program *program);

/* `program` may be NULL. Outputs stay valid. */
COMPILED_API void compiled_program_free(compiled_program *program);

/* Waits for a graph job, and returns what `compilectl submit -o` saves. The caller free()s it. */
COMPILED_API void *compiled_job_artifact(compiled_job *job, size_t *size, compiled_error *error);

/* Values */

typedef enum compiled_kind {
    COMPILED_NONE,
    COMPILED_TENSOR,  /* tensor */
    COMPILED_INTEGER, /* integer */
    COMPILED_REAL,    /* real */
    COMPILED_BOOLEAN, /* integer */

    /* Only arguments of host ops have the rest. */
    COMPILED_STRING,        /* text */
    COMPILED_LIST,          /* items, count */
    COMPILED_DTYPE,         /* tensor.dtype, and in `integer` PyTorch's ScalarType number */
    COMPILED_DEVICE,        /* text: "cpu" */
    COMPILED_LAYOUT,        /* text: "strided" */
    COMPILED_MEMORY_FORMAT, /* text: "channels_last" */
} compiled_kind;

typedef struct compiled_value {
    compiled_kind kind;
    const char *keyword; /* of an input or a host op's argument that is passed by name */
    int64_t integer;
    double real;
    const char *text;
    const struct compiled_value *items;
    size_t count;

    /* Null strides mean contiguous. Booleans have DLPack's type code 6. */
    DLTensor tensor;

    /* The host's name for the memory that the tensor lies in, such as its own tensor object. It is
     * passed along from an input, an allocation or a host op's result to every argument and output
     * that views that memory, and is NULL for the library's own memory. */
    void *owner;

    /* If `release` is set, the value keeps its tensor alive until `release(handle)`. */
    void *handle;
    void (*release)(void *handle);
} compiled_value;

/* Calls `release` if it is set, and clears the value. */
COMPILED_API void compiled_value_release(compiled_value *value);

/* Moves a tensor into DLPack's owning form, and clears the value. Without memory it returns NULL,
 * and leaves the value. */
COMPILED_API DLManagedTensor *compiled_value_export(compiled_value *value);

/* A reference to a host op's tensor argument or allocated result that outlasts the callback, for
 * work that goes on in the background; or another reference to an output. The caller releases it.
 * It does not extend the life of an input's memory. Without memory it returns COMPILED_NONE. */
COMPILED_API compiled_value compiled_value_retain(const compiled_value *value);

/* Descriptions. All belong to the program. */

#define COMPILED_UNKNOWN (-1)

typedef struct compiled_port {
    const char *name; /* a placeholder's or attribute's; an output's position: "0" */
    compiled_kind kind;
    DLDataType dtype;
    int ndim;
    const int64_t *shape;   /* COMPILED_UNKNOWN where it is symbolic */
    const int64_t *strides; /* likewise */
    bool written;           /* an input that a run changes */
    bool frozen;            /* an input from which the first run computes results that it keeps */
    bool only_once; /* a frozen input that later runs do not read: it may be COMPILED_NONE */
    int alias_of;   /* the first input whose memory it shares, if any other; or -1 */
} compiled_port;

typedef struct compiled_node {
    const char *name;        /* "sin_1" */
    const char *op;          /* "call_function" */
    const char *target;      /* "aten.sin.default" */
    const char *annotations; /* a JSON object */
    const char *stack_trace; /* or NULL */
} compiled_node;

typedef enum compiled_step_kind {
    COMPILED_STEP_KERNEL,
    COMPILED_STEP_HOST,
    COMPILED_STEP_SCALAR, /* reads or checks a number */
} compiled_step_kind;

typedef struct compiled_step {
    compiled_step_kind kind;
    const char *name; /* the kernel's symbol, or the host op's target */
    bool is_fallback; /* a host op that is neither listed as one nor left out by `only` */
    bool once;        /* it depends only on frozen inputs, so only the first run does it */
    size_t region;
    const compiled_node *const *nodes;
    size_t node_count;

    /* A frame for profiles and memory snapshots, which compiled_augment understands. The line is
     * the step's number in the whole graph, from 1. */
    const char *filename;
    size_t line;
} compiled_step;

typedef struct compiled_signature {
    const char *graph_hash;
    const char *metadata_hash;
    const compiled_port *inputs;
    size_t input_count;
    const compiled_port *outputs;
    size_t output_count;
    const compiled_step *steps;
    size_t step_count;
    const char *const *regions; /* the steering annotations of each, as a JSON object */
    size_t region_count;
    const compiled_port *state; /* the tensors that a model holds, and that its runs change */
    size_t state_count;
} compiled_signature;

COMPILED_API const compiled_signature *compiled_program_signature(const compiled_program *program);

/* A tensor of the state, by its place in the signature; COMPILED_NONE past the last. It belongs to
 * the program, and may be read and written between runs. */
COMPILED_API compiled_value compiled_program_state(const compiled_program *program, size_t index);

/* Hosts */

/* A call of an op that the compiler does not generate. The arguments are borrowed.
 *
 * Each result arrives with its kind, and a tensor with its type and as much of its shape as is
 * known. Those of the op's results that nothing uses may be missing from the end. The callback
 * fills in all but those of kind COMPILED_NONE. For a tensor it either calls compiled_call_allocate
 * and writes the elements, or sets `tensor` and as it needs `owner`, `handle` and `release`; the
 * library then releases the value, even if the callback fails. A result may view an argument. Any
 * other is copied if it has no `release`, or not the planned strides. */
typedef struct compiled_call {
    const compiled_step *step;
    const compiled_value *arguments;
    size_t argument_count;
    compiled_value *results;
    size_t result_count;
} compiled_call;

/* Gives a tensor result its memory, shape and strides. `shape` may be NULL if it is known. */
COMPILED_API bool compiled_call_allocate(compiled_call *call, size_t result, const int64_t *shape,
                                         compiled_error *error);

typedef struct compiled_allocation {
    size_t size;               /* in bytes */
    int output;                /* the first output that views it; -1 if only host ops see it */
    const compiled_step *step; /* that first uses it, or NULL */
} compiled_allocation;

/* Memory that is kept between runs, so that they fault in no pages. Each loaded graph has its own;
 * a host that runs many graphs in turn can give them one to share. The caller owns a new pool, and
 * may free it while outputs are alive. Without memory the result is NULL. */
typedef struct compiled_pool compiled_pool;
COMPILED_API compiled_pool *compiled_pool_new(void);
COMPILED_API void compiled_pool_free(compiled_pool *pool);

/* Zero in any field is its default. The functions are called on the thread that runs. */
typedef struct compiled_host {
    void *context;

    /* Runs the host ops, in the graph's order. Matrix products go to a library instead, unless
     * `calls_products` is set. */
    bool (*call)(void *context, compiled_call *call, compiled_error *error);
    bool calls_products;

    /* `call` must not change its arguments, so those of a custom op are copied and compared
     * afterwards. A host that knows its ops to be pure saves that work by setting this. */
    bool trusts_ops;

    /* Is offered each buffer that an output or `call` will see. `memory->tensor` has the layout;
     * set its `data`, and as needed `owner`, `handle` and `release`. To leave the buffer to the
     * pool, set nothing and return true. */
    bool (*allocate)(void *context, const compiled_allocation *request, compiled_value *memory,
                     compiled_error *error);

    /* Surround each step. `bytes` is the size of the tensors that it read and wrote. */
    void (*before)(void *context, const compiled_step *step);
    void (*after)(void *context, const compiled_step *step, uint64_t bytes);

    compiled_pool *pool;
    int threads;      /* by default, as many as OpenMP gives the calling thread */
    bool copy_inputs; /* copy an input that lacks the planned strides or alias, not refuse it */
} compiled_host;

/* Runs a program. `host` may be NULL. Inputs are borrowed, and a number may come as a 0-d tensor.
 * One with a `keyword` goes to the input of that name, and any other by its position.
 * On success the caller owns the outputs, and passes each to compiled_value_release; one that views
 * an input lasts no longer than that input. On failure all outputs are COMPILED_NONE, and written
 * inputs and state may have changed. A frozen input must be the same tensor, unchanged, in every
 * run. */
COMPILED_API bool compiled_run(const compiled_program *program, const compiled_host *host,
                               const compiled_value *inputs, size_t input_count,
                               compiled_value *outputs, size_t output_count, compiled_error *error);

/* Provenance */

/* Returns a profile or memory snapshot in JSON with fx_node_op, fx_node_name, fx_node_target and
 * fx_original_trace added to each frame from generated code, at any depth. A frame is an object
 * with `filename` and `line`. The daemon finds the graphs, whichever process compiled them. The
 * caller free()s the result. `count` may be NULL. */
COMPILED_API char *compiled_augment(compiled_client *client, const char *json, size_t *count,
                                    compiled_error *error);

#ifdef __cplusplus
}
#endif

#endif
