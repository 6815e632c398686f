/*
 * The state in which a kernel is written. Strings live in the body's arena.
 *
 * Code calls helpers by names such as exp_f32x16: an op, then a type with its number of lanes, if
 * it is a vector. Whichever of them a unit uses are defined at its top; see helpers.h.
 */
#pragma once

#include "daemon/graph/cpu/kernel.h"

/* A pointer to a buffer, moved by `shift` so that slices at any offset share a kernel. */
struct pointer {
    const struct prim *memory;
    enum dtype element;
    const struct size *shift;
    const char *name;
    bool written;
};

struct writer {
    const struct nest *nest;
    struct arena *arena;
    struct kernel_code *code;
    GString *text;
    size_t depth;
    GPtrArray *pointers;
    GPtrArray *scratch;   /* declarations */
    const char **names;   /* of expressions, by id */
    const char **stashes; /* an expression's accumulator, tile or cache */
    size_t name_count;
    bool passes_constants;
    bool streams;
    bool masked; /* in a loop where only `count` lanes hold elements */
    const char *loop_names[MAX_AXES];
    const char *axis_names[MAX_AXES]; /* the same, but for a strand's offset */
};

/* Without a nest, items or work. */
struct writer writer_new(const struct body *body);

/* Puts what the statements have turned out to need before them. */
const struct kernel_code *writer_finish(struct writer *writer);

const char *format(struct writer *writer, const char *format, ...) PRINTF_LIKE(2);

/* `expr`, which may be null, is what the line computes. */
void write_line(struct writer *writer, const struct expr *expr, const char *format, ...)
    PRINTF_LIKE(3);
void open_block(struct writer *writer, const char *header);
void close_block(struct writer *writer);

const char *new_name(struct writer *writer, const char *stem);

/* "f32x16" or "f32". A bool is an i32 with all its bits equal. */
const char *type_name(struct writer *writer, enum dtype type, bool vector);

/* The same for a type in memory, where a bool is a byte. */
const char *element_name(struct writer *writer, enum dtype element, bool vector);

/* A literal, or the name of a scalar of the call. Kernels that gain little from literals take their
 * constants as scalars too, so that a model's layers of all sizes share a few functions. */
const char *size_code(struct writer *writer, const struct size *size);

/* The same, but a constant is always a literal, or never. */
const char *literal_code(struct writer *writer, const struct size *size);
const char *passed_code(struct writer *writer, const struct size *size);
const char *number_code(struct writer *writer, const struct prim *number);

const struct pointer *pointer_for(struct writer *writer, const struct expr *access);

/* Declares an array in the thread's scratch memory, and returns its name. */
const char *reserve_scratch(struct writer *writer, const char *stem, const char *type,
                            const struct size *bytes);

static inline const struct role *role_of(const struct writer *writer, const struct expr *expr)
{
    return &writer->nest->roles[expr->id];
}

/* values.c */

/* The value of an expression that has been written, as a vector if that is asked for. */
const char *operand_code(struct writer *writer, const struct expr *expr, bool vector);
const char *constant_code(struct writer *writer, enum dtype type, const struct expr *constant);

/* An op on operands that are already code. */
const char *apply_code(struct writer *writer, enum scalar_op op, enum dtype type, bool vector,
                       const char *a, const char *b);
const char *narrow_code(struct writer *writer, const char *value, enum dtype element, bool vector);

/* From and to what memory holds. */
const char *unpack_code(struct writer *writer, const char *raw, enum dtype element, bool vector);
const char *pack_code(struct writer *writer, const char *value, enum dtype element, bool vector);

/* The index less `shift`, at the first lane, leaving out the atoms that vary irregularly. */
const char *index_code(struct writer *writer, const struct index *index, const struct size *shift);

/* What each lane adds to index_code(). */
const char *lane_offsets_code(struct writer *writer, const struct index *index, enum dtype type);

/* Which lanes hold elements; null if all do. */
const char *tail_mask_code(struct writer *writer);
const char *value_code(struct writer *writer, const struct expr *expr);

/* memory.c */

const char *load_code(struct writer *writer, const struct expr *access, bool vector);
void write_store(struct writer *writer, const struct expr *access, const char *value, bool vector);
void write_update(struct writer *writer, const struct expr *access, const char *value, bool vector);

/* Asks for the next row of each large input, at the current place in it. */
void write_prefetches(struct writer *writer);

/* Transposes the item's loads into their tiles, or its stores out of theirs. */
void write_tiles(struct writer *writer, enum expr_kind kind);

/* depthwise.c */

/* Computes the item's sums, which depthwise_code() then reads. */
void write_depthwise(struct writer *writer);
const char *depthwise_code(struct writer *writer);

/* items.c */

void open_item_loop(struct writer *writer);

/* Finds the item's block of each axis. Returns the axes that this fixes. */
axis_set write_item(struct writer *writer);

/* Where the item's block of an axis starts and stops. */
const char *block_start(struct writer *writer, size_t axis);
const char *block_stop(struct writer *writer, size_t axis);

/* accumulators.c: for reductions, partial reductions and scans. `axes` are those of the loops that
 * the accumulator spans. */

void start_accumulator(struct writer *writer, const struct expr *expr, axis_set axes);
void accumulate(struct writer *writer, const struct expr *expr);
void finish_accumulator(struct writer *writer, const struct expr *expr, axis_set axes);

enum {
    STEPS_BETWEEN_CARRIES = 32
};

/* The innermost loop of a long sum runs in chunks of at most that many steps, and each ends with
 * carry_sum(). `steps` is code for how many it took. */
bool is_long_sum(const struct writer *writer, const struct expr *expr, axis_set axes);
void carry_sum(struct writer *writer, const struct expr *expr, const char *steps);

/* Combines one step of a partial reduction straight into memory. */
void update_part(struct writer *writer, const struct expr *partial);

/* Sets the current part of a partial reduction to its identity. */
void clear_part(struct writer *writer, const struct expr *partial);
