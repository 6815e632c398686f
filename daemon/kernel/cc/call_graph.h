/* Who calls whom in a batch, by the compiler's own account, and what that means for rounding and
 * for loading.
 *
 * A compiler inlines and specialises a function by how often and how it is called in the whole
 * unit, so it may do so differently in a batch. That moves a result in two ways only: where it may
 * reorder or fuse arithmetic, and where it learns the arguments of a function such as sin() and
 * works the call out itself, to another last bit than the maths library's. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Starts the name of the function that initialises a C++ unit's variables. */
#define INITIALIZER_PREFIX "_GLOBAL__sub_I_"

struct call_graph;

/* From gcc's -fdump-ipa-whole-program, which follows the inlining that depends on no neighbour. */
struct call_graph *call_graph_from_gcc(const char *dump);

/* From clang's unoptimised IR. Names that hold `own` belong to one job each. */
struct call_graph *call_graph_from_llvm(const char *code, const char *own);

void call_graph_free(struct call_graph *graph);
typedef struct call_graph CallGraph;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CallGraph, call_graph_free)

/* Whether the functions whose names hold `mark` round as they would alone. False if there are
 * none. */
bool call_graph_keeps_rounding(const struct call_graph *graph, const char *mark,
                               bool rounds_freely);

/* Whether what runs at load would run with any one job: it reaches no name that holds `own`, and
 * initialises no inline variable or template, which a job may have brought in. */
bool call_graph_loads_no_job(const struct call_graph *graph, const char *own);

/* Whether the functions whose names hold `mark` use such a variable. */
bool call_graph_uses_guarded_variable(const struct call_graph *graph, const char *mark);
