/*
 * The primitive IR: what ATen ops are lowered to, and what kernels are made from.
 *
 * A prim is a pure tensor value, or an effect. Values have a type and a shape but no layout, except
 * those that are memory: inputs, stores and calls' results. Nothing is implicit: the operands of an
 * elementwise prim have one shape and one type. Constructors trust their caller to have checked
 * the user's input, and never fail. They copy their arrays, simplify, and return an equal prim of
 * the same region if there is one; values that nothing needs are dropped later. Effects run in the
 * order in which they were made.
 *
 * Arithmetic on f16 and bf16 runs in f32, and is rounded where eager rounds: when the result of one
 * node is used by another. Within a node it is rounded only by prim_cast(), by a view, and before
 * an op that jumps (comparisons, floor, ...). Constants are used as given, so round one first
 * where eager does. Types with no arithmetic (float8, complex64) can only be moved.
 */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "daemon/graph/prim/kind.h"
#include "daemon/graph/prim/scalar.h"

enum combine {
    COMBINE_SUM,
    COMBINE_PROD,
    COMBINE_MAX, /* NaN wins; on bool these two are "any" and "all" */
    COMBINE_MIN,
    COMBINE_LOG_SUM, /* only in a scan */
    COMBINE_REPLACE, /* for a scatter: the last update in row-major order wins */
};

/* An input or output of the graph, or an argument or result of a host op. */
struct port {
    enum port_kind {
        PORT_NONE,
        PORT_TENSOR,  /* value */
        PORT_INT,     /* size */
        PORT_BOOL,    /* size */
        PORT_REAL,    /* value: a Python float, as a 0-d f64 */
        PORT_LIST,    /* items */
        PORT_LITERAL, /* literal: any argument without nodes in it */
    } kind;
    struct prim *value;
    const struct size *size;
    size_t count;
    const struct port *items;
    struct arg literal;
    const char *keyword; /* of an argument that is passed by name */
    uint32_t node;       /* of an input */
};

struct host_call {
    const char *target;
    size_t argument_count;
    const struct port *arguments;
    size_t result_count; /* flattened */
    const struct port *results;
    bool pure; /* may be dropped if no result is used */
};

/* Whether the call gives numbers or sizes that later steps may depend on. */
bool host_binds_symbols(const struct host_call *call);

/* The op that combines two elements; not for COMBINE_REPLACE. */
enum scalar_op combine_op(enum combine combine, enum dtype dtype);

struct origin {
    uint32_t node;
    const struct origin *next;
};

/* Where a value lies, or would if it were stored. A view lies in the memory of the value that it
 * views, if strides can express it; any other prim is its own base. */
struct layout {
    struct prim *base;
    const struct size *const *strides;
    const struct size *offset;
    uint8_t depth;  /* how many views lie between it and its base */
    bool inherited; /* the order of its dimensions comes from memory, so is worth keeping */
};

/* A view, and what replaces its elements. */
struct patch {
    struct prim *place, *value;
};

struct prim {
    enum prim_kind kind;
    uint32_t id; /* dense, and above its operands' */
    uint32_t region;
    const struct origin *origins;
    uint32_t maker; /* the latest node to have asked for it */
    bool invariant; /* a value that is the same in every call, and so are its sizes */
    bool frozen;    /* invariant, and made from a frozen input: it is computed once */

    enum dtype dtype;
    size_t rank;
    const struct size *const *shape;

    size_t operand_count;
    struct prim *const *operands;

    enum scalar_op op;
    enum combine combine;
    uint32_t dims; /* a bit for each dimension that is reduced or indexed */
    size_t dim;    /* of an iota, slice, concatenation or scan */
    uint8_t order[GRAPH_MAX_RANK];
    union {
        int64_t integer;
        double real;
    };
    const struct size *size; /* a value, bound, start, symbol or condition; an alias's offset */
    const struct size *step;
    struct layout layout;
    const char *message;
    const struct host_call *call;
    const struct contraction *contraction;
    const struct sliding *sliding; /* of a depthwise convolution: down, then across */
    struct routine_call *routine;
    const struct patch *patch; /* of a concatenation that is otherwise a copy of the place's base */
    const struct prim *whole;  /* of a write-back: all of its input's new value, if that is known */
};

/* What the target's processors can multiply, which decides the forms of products. */
struct arithmetic {
    bool bf16_pairs;
    bool matrix_unit; /* for bf16, which only libraries use */
};

struct program {
    struct arithmetic arithmetic;
    const struct graph *graph; /* whose arena and sizes it uses */
    GPtrArray *prims;
    GArray *inputs, *outputs; /* of struct port */
    GHashTable *interned;
    const struct node *origin;
};

struct program *program_new(const struct graph *graph);
void program_free(struct program *program);

static inline void program_release(struct program **program)
{
    program_free(*program);
}
#define AUTO_PROGRAM __attribute__((cleanup(program_release)))

/* The prims made from now on come from this node, and lie in its region. */
void program_at(struct program *program, const struct node *origin);

/* Adds the next input of the graph, from the type and aliasing of the current node. */
struct port program_input(struct program *program);

/* Adds the next output. A tensor must be memory, or prim_strided() of memory; outputs alias each
 * other and the inputs exactly where they name the same memory. */
void program_output(struct program *program, struct port port);

/* A shape, wherever one is passed. */
struct shape {
    size_t rank;
    const struct size *const *sizes;
};

static inline struct shape prim_shape(const struct prim *prim)
{
    return (struct shape){ prim->rank, prim->shape };
}

const struct size *prim_numel(const struct program *program, const struct prim *prim);

/* A scalar op such as x * x computes its operand once. */
bool prim_repeats_operand(const struct prim *prim, size_t i);

static inline bool prim_is_memory(const struct prim *prim)
{
    return prim_def(prim->kind)->class == CLASS_MEMORY;
}

static inline bool prim_is_leaf(const struct prim *prim)
{
    return prim_def(prim->kind)->class == CLASS_LEAF;
}

static inline bool prim_is_view(const struct prim *prim)
{
    return prim_def(prim->kind)->class == CLASS_VIEW;
}

static inline bool prim_is_effect(const struct prim *prim)
{
    return prim_def(prim->kind)->class == CLASS_EFFECT;
}

/* New memory that holds the value; contiguous if `strides` is null, and never overlapping. It costs
 * no copy where the value can be computed, or already lies, in that layout. */
struct prim *prim_store(struct program *program, struct prim *value,
                        const struct size *const *strides);

/* The same for a kernel's own use: an equal copy is shared. */
struct prim *prim_copy(struct program *program, struct prim *value,
                       const struct size *const *strides);

/* Each of these three takes any type, and converts as a cast does, but without rounding to half. */
struct prim *prim_real(struct program *program, enum dtype dtype, struct shape shape, double value);
struct prim *prim_integer(struct program *program, enum dtype dtype, struct shape shape,
                          int64_t value);
struct prim *prim_size(struct program *program, enum dtype dtype, struct shape shape,
                       const struct size *value);

/* i64: each element's position along `dim`. */
struct prim *prim_iota(struct program *program, struct shape shape, size_t dim);

/* Operands past the op's arity are null. */
struct prim *prim_scalar(struct program *program, enum scalar_op op, struct prim *a, struct prim *b,
                         struct prim *c);

/* Rounds both what it takes and what it gives. */
struct prim *prim_cast(struct program *program, struct prim *value, enum dtype dtype);

/* The same, but a node that goes from f32 to a half type and back loses nothing. */
struct prim *prim_soft_cast(struct program *program, struct prim *value, enum dtype dtype);

/* To a type of the same size. */
struct prim *prim_bitcast(struct program *program, struct prim *value, enum dtype dtype);

/* Dimension d of the result is dimension order[d] of the value. */
struct prim *prim_permute(struct program *program, struct prim *value, const size_t *order);

/* Broadcasts: dimensions are added in front, and those of the constant size 1 may grow. */
struct prim *prim_expand(struct program *program, struct prim *value, struct shape shape);
struct prim *prim_reshape(struct program *program, struct prim *value, struct shape shape);

/* Element i along `dim` is element start + i * step, which must exist. The step may be negative. */
struct prim *prim_slice(struct program *program, struct prim *value, size_t dim,
                        const struct size *start, const struct size *step,
                        const struct size *length);

/* Element i along `dim`, and j along a new last dimension, is element i * step + j * dilation,
 * which must exist. */
struct prim *prim_windows(struct program *program, struct prim *value, size_t dim,
                          const struct size *count, const struct size *step,
                          const struct size *length, const struct size *dilation);

/* as_strided: of memory, counted from its first element; of any other value, in row-major order. */
struct prim *prim_strided(struct program *program, struct prim *value, struct shape shape,
                          const struct size *const *strides, const struct size *offset);

/* The same for memory, whose bytes are read as elements of that type. */
struct prim *prim_reinterpret(struct program *program, struct prim *memory, enum dtype dtype,
                              struct shape shape, const struct size *const *strides,
                              const struct size *offset);

struct prim *prim_concat(struct program *program, struct prim *const *values, size_t count,
                         size_t dim);

/* Concatenates copies of the 0-d `fill`. Neither amount is negative. */
struct prim *prim_pad(struct program *program, struct prim *value, size_t dim,
                      const struct size *before, const struct size *after, struct prim *fill);

/* With zeros at the end. */
struct prim *prim_pad_to_multiple(struct program *program, struct prim *value, size_t dim,
                                  const struct size *unit);

/*
 * result[p] = source[indices[0][p], indices[1][p], ...]: one i64 index for each dimension of the
 * source, all of the result's shape. Pass prim_iota() for a dimension that is only carried along;
 * it costs nothing. An index out of range is a run-time error; with `wrap`, a negative one counts
 * from the end. The source has at least one dimension.
 */
struct prim *prim_gather(struct program *program, struct prim *source, struct prim *const *indices,
                         bool wrap);

/* `base`, with each updates[p] combined into the element that prim_gather() would read for p. */
struct prim *prim_scatter(struct program *program, struct prim *base, struct prim *const *indices,
                          struct prim *updates, enum combine combine, bool wrap);

/* Keeps the type, and keeps each dimension in `dims` with size 1. Half types accumulate in f32. */
struct prim *prim_reduce(struct program *program, struct prim *value, enum combine combine,
                         uint32_t dims);

/* i64: where along `dim`, which is kept, the first NaN or else the first maximum or minimum is. */
struct prim *prim_arg_reduce(struct program *program, struct prim *value, enum combine combine,
                             size_t dim);

/* Inclusive. Keeps the type; sums and products of floats accumulate in f64, as eager's do. */
struct prim *prim_scan(struct program *program, struct prim *value, enum combine combine,
                       size_t dim);

/*
 * Calls the host. A tensor argument that is a view of memory is passed as that view; any other is
 * stored first. `result_type` may be null, a tuple or anything else: `results` gets one port for
 * each of its leaves, and an unbacked symbol there is bound by the call.
 */
void prim_host(struct program *program, const char *target, const struct port *arguments,
               size_t argument_count, const struct type *result_type, bool pure,
               struct port *results);

/* Binds an unbacked symbol to the only element of an integer or bool tensor. */
void prim_item(struct program *program, struct prim *value, const struct size *symbol);

/* Run-time errors: unless the condition holds, and unless every element of a bool value does. */
void prim_check(struct program *program, const struct size *condition, const char *message);
void prim_require(struct program *program, struct prim *condition, const char *message);

/* Changes an input, or prim_strided() of one, after every value that reads it has been computed. */
void prim_write_back(struct program *program, struct prim *input, struct prim *value);
