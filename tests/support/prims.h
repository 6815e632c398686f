/* Programs of primitives: a way to build one, a plain interpreter that says what it should give,
 * and a runner for its generated code on any target. */
#pragma once

#include "daemon/graph/compile.h"
#include "daemon/graph/cpu/target.h"

/* Holds any element exactly. */
typedef long double number;

/* Everything that these functions return lives as long as the trial. */
struct trial {
    struct graph *graph;
    struct program *program;
    GHashTable *symbols; /* their values */
    GHashTable *values;  /* of prims */
    const Pb__Plan *plan;
};

struct trial *trial_new(void);
void trial_free(struct trial *trial);

static inline void trial_release(struct trial **trial)
{
    trial_free(*trial);
}
#define AUTO_TRIAL __attribute__((cleanup(trial_release)))

/* The prims that follow come from a new node with this target. Returns its index. */
uint32_t trial_node(struct trial *trial, const char *target, uint32_t region);

const struct size *trial_symbol(struct trial *trial, int64_t value);
int64_t trial_size(struct trial *trial, const struct size *size);
size_t trial_count(struct trial *trial, struct shape shape);

struct shape trial_shape(struct trial *trial, const int64_t *sizes, size_t rank);
#define SHAPE(trial, ...)                                \
    trial_shape(trial, (const int64_t[]){ __VA_ARGS__ }, \
                sizeof((const int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t))

/* An input of zeros; change them through trial_values(). `strides` may be null. */
struct prim *trial_input(struct trial *trial, enum dtype dtype, struct shape shape,
                         const struct size *const *strides);

struct prim *trial_frozen_input(struct trial *trial, enum dtype dtype, struct shape shape);

/* Makes a contiguous copy of the value the next output. */
void trial_output(struct trial *trial, struct prim *value);

/* The elements in row-major order. Floating arithmetic is not rounded. */
number *trial_values(struct trial *trial, const struct prim *prim);

/* Its part for a contraction. */
void trial_contract(struct trial *trial, const struct prim *prim, number *sums);

/* Sets trial->plan. */
const Pb__Plan *trial_plan(struct trial *trial, const char *target);

/* A target with a compiler for it. */
struct toolchain {
    const char *target;
    const char *compiler;
    const char *emulator; /* or null */
};

/* Those that run on this machine, ending with a null target. With COMPILED_TEST_NEON set, NEON
 * under an emulator instead. */
const struct toolchain *test_toolchains(void);

struct replay {
    const char *fault; /* the message of the one that ended the run, or null */
    number **inputs;   /* afterwards */
    number **outputs;
};

/* Builds the program's kernels and runs them in a process of their own, each call in two parts.
 * Every buffer ends at a page that cannot be read, and follows bytes that must not change. */
struct replay trial_run(struct trial *trial, const struct toolchain *toolchain);

/* Fails unless the outputs and the inputs end up exactly as the interpreter says. */
void trial_check(struct trial *trial, const struct toolchain *toolchain);

/* Fills the program with operations on small integers, which no order of evaluation rounds. */
void trial_randomise(struct trial *trial, uint32_t seed, size_t operations);
