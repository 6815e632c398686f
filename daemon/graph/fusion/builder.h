/* The state in which prims are turned into expressions. */
#pragma once

#include "daemon/graph/fusion/task.h"

struct builder {
    const struct program *program;
    const struct fact *facts;
    struct body *body;
    const struct size *point_count;

    const struct task *tasks;
    size_t done;          /* how many tasks come before the current one */
    struct expr **values; /* of each; null for one that is left out */
    bool misfit;
};

/* An element of a value. Where the guard is false the point may be out of range, and the result is
 * not used; a null guard is true. */
struct expr *evaluate(struct builder *builder, const struct prim *prim,
                      const struct index *const *point, struct expr *guard);

/* The same for an anchor's own task, which computes it rather than reads it. */
struct expr *evaluate_anew(struct builder *builder, const struct prim *prim,
                           const struct index *const *point, struct expr *guard);

/* A place in the memory of a value, which must be there before the kernel runs. */
struct expr *evaluate_address(struct builder *builder, const struct prim *prim,
                              const struct index *address);

struct expr *evaluate_depthwise(struct builder *builder, const struct prim *prim,
                                const struct index *const *point);

/* False if one of the tasks is a depthwise convolution, whose loops the others would disturb. */
bool suits_depthwise(const struct space *space, const struct task *tasks, size_t count);

/* The point of a gather's source or of a scatter's base. */
void evaluate_indices(struct builder *builder, const struct prim *prim,
                      const struct index *const *point, struct expr *guard,
                      const struct index **target);

/* The task among those done that computes the value, or null. */
const struct task *task_that_writes(const struct builder *builder, const struct prim *prim);

/* An element of a contraction, in its own task. */
struct expr *build_product(struct builder *builder, const struct prim *prim,
                           const struct index *const *point);

/* Whether the body can be done a block of its contractions at a time; true if it has none. */
bool fits_blocks(const struct body *body);

/* Fails the kernel wherever `failed` is true. */
void add_check(struct builder *builder, const struct prim *prim, struct expr *failed,
               const char *message);

/* The axes that a value of the kernel is laid over: all, or those outside the rows. */
axis_set axes_of_value(const struct builder *builder, const struct prim *prim);

struct expr *traced(struct builder *builder, const struct prim *prim, struct expr *expr);
