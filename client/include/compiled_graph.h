/* libcompiled's graph builder, and the options for compiling a graph.
 *
 *     compiled_graph *graph = compiled_graph_new();
 *     compiled_arg x = COMPILED_INPUT(graph, "x", "f32[s0, 64]");
 *     compiled_graph_enter(graph, "{\"pp_stage\": 0}");
 *     compiled_arg y = COMPILED_CALL(graph, "aten.sin.default", x);
 *     compiled_graph_leave(graph);
 *     COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.mul.Tensor", y, compiled_int(2)));
 *
 * Building needs no daemon, and copies all that it is given. Its functions report nothing: after a
 * mistake the rest do nothing, and compiled_graph_document or compiled_graph_submit returns the
 * first one, with its file and line. The daemon checks ops and types. One thread at a time may use
 * a graph. */
#ifndef COMPILED_GRAPH_H
#define COMPILED_GRAPH_H

#include <compiled.h>
#include <stdint.h>

#ifdef __cplusplus
#include <initializer_list>
extern "C" {
#endif

typedef struct compiled_graph compiled_graph;

/* Arguments */

/* A node or a literal. It owns nothing: a text or a list's items must last until it is passed to
 * the graph, and a node lasts as long as its graph. The fields are private. */
typedef struct compiled_arg {
    int kind;
    int64_t integer;
    double real;
    const void *data;
    const char *keyword;
} compiled_arg;

COMPILED_API compiled_arg compiled_none(void);
COMPILED_API compiled_arg compiled_bool(bool value);
COMPILED_API compiled_arg compiled_int(int64_t value);
COMPILED_API compiled_arg compiled_float(double value);
COMPILED_API compiled_arg compiled_string(const char *text);
COMPILED_API compiled_arg compiled_size(const char *expression); /* "2*s0" */
COMPILED_API compiled_arg compiled_dtype(const char *name);      /* "float32" or "f32" */
COMPILED_API compiled_arg compiled_device(const char *name);     /* "cpu" */
COMPILED_API compiled_arg compiled_enum(const char *name);       /* "channels_last", "strided" */
COMPILED_API compiled_arg compiled_list(const compiled_arg *items, size_t count);
COMPILED_API compiled_arg compiled_ints(const int64_t *items, size_t count);

/* Passes the argument by name. */
COMPILED_API compiled_arg compiled_keyword(const char *keyword, compiled_arg value);

/* Graphs */

/* The caller owns the graph. Without memory for one this returns NULL, which the other functions
 * take as a graph that has failed. */
COMPILED_API compiled_graph *compiled_graph_new(void);
COMPILED_API void compiled_graph_free(compiled_graph *graph);

/* Where a node was made. It becomes the node's stack trace, unless `file` is NULL. */
typedef struct compiled_site {
    const char *file;
    int line;
    const char *function; /* may be NULL, as may `code` */
    const char *code;
} compiled_site;

/* `type` is as PyTorch prints it: "f32[s0, 64]", "bf16[2, 3][1, 2]" with strides, "Sym(s0)". */
COMPILED_API compiled_arg compiled_graph_input(compiled_graph *graph, compiled_site site,
                                               const char *name, const char *type);

/* `target` is an op such as "aten.add.Tensor", or "operator.getitem" to pick one of several
 * results. Ops may write in place. */
COMPILED_API compiled_arg compiled_graph_call(compiled_graph *graph, compiled_site site,
                                              const char *target, const compiled_arg *args,
                                              size_t count);

/* Ends the graph. */
COMPILED_API void compiled_graph_output(compiled_graph *graph, compiled_site site,
                                        const compiled_arg *outputs, size_t count);

/* States the type of a call, which only one that the host runs needs. Returns `node`. */
COMPILED_API compiled_arg compiled_graph_typed(compiled_graph *graph, compiled_arg node,
                                               const char *type);

/* States that `input` will start `offset` elements after an earlier input, in the same memory. */
COMPILED_API void compiled_graph_alias(compiled_graph *graph, compiled_arg input,
                                       compiled_arg earlier, int64_t offset);

/* States that a tensor input is the same in every run, as a weight is, so that what depends only on
 * such inputs runs once. Returns `input`. */
COMPILED_API compiled_arg compiled_graph_frozen(compiled_graph *graph, compiled_arg input);

/* Annotation scopes. Until a scope is left, its annotations add to and override those of the scopes
 * around it, and each new node gets them all. `annotations` is a JSON object. The second function
 * gives one key a literal, or a list of literals, as its value. */
COMPILED_API void compiled_graph_enter(compiled_graph *graph, const char *annotations);
COMPILED_API void compiled_graph_enter_key(compiled_graph *graph, const char *key,
                                           compiled_arg value);
COMPILED_API void compiled_graph_leave(compiled_graph *graph);

/* The JSON document of a graph that has its output. The caller free()s it. */
COMPILED_API char *compiled_graph_document(const compiled_graph *graph, compiled_error *error);

/* Compiling */

/* Zero in any field is its default, and a NULL pointer to the options is all defaults. */
typedef struct compiled_graph_options {
    bool joint;                  /* add the backward graph, which takes tangents_N */
    bool annotate_gradient_sums; /* as the value's producer is, rather than not at all */
    const char *const *split_on; /* ended by NULL: steering keys besides pp_stage and cuda_stream */
    const char *const *only;     /* ended by NULL: KEY or KEY=VALUE; the host runs other nodes */
    unsigned pick;               /* which graph of a log, from 1 */
    const char *target;          /* "avx2"; by default the best that this CPU has */
    const char *label;           /* its name in `compilectl status` and `why` */

    /* For compiled_transform_graph. */
    bool functionalize; /* compiling and `joint` imply it */
    bool as_text;       /* return printed text, not the document */
} compiled_graph_options;

/* These return at once, with a job that the caller owns. The second takes a graph's JSON document
 * or what PyTorch printed. */
COMPILED_API compiled_job *compiled_graph_submit(compiled_client *client,
                                                 const compiled_graph *graph,
                                                 const compiled_graph_options *options,
                                                 compiled_error *error);
COMPILED_API compiled_job *compiled_submit_graph_with(compiled_client *client, const char *text,
                                                      size_t size,
                                                      const compiled_graph_options *options,
                                                      compiled_error *error);

/* What `compilectl graph` prints, without compiling. The caller free()s it. */
COMPILED_API char *compiled_transform_graph(compiled_client *client, const char *text, size_t size,
                                            const compiled_graph_options *options,
                                            compiled_error *error);

/* For COMPILED_SCOPE. */
static inline void compiled_graph_leave_block(compiled_graph *const *graph)
{
    compiled_graph_leave(*graph);
}

#ifdef __cplusplus
}
#endif

/* Macros, which record the caller's file and line, and count their arguments */

#define COMPILED_INPUT(graph, name, type) \
    compiled_graph_input(graph, COMPILED_HERE(#name ": " #type), name, type)
#define COMPILED_CALL(graph, target, ...)                                        \
    compiled_graph_call(graph, COMPILED_HERE(#target ", " #__VA_ARGS__), target, \
                        COMPILED_ARRAY(compiled_arg, __VA_ARGS__))
#define COMPILED_OUTPUT(graph, ...)                           \
    compiled_graph_output(graph, COMPILED_HERE(#__VA_ARGS__), \
                          COMPILED_ARRAY(compiled_arg, __VA_ARGS__))

/* Lists of one item or more. Write them in the call that takes them. */
#define COMPILED_ITEMS(...) compiled_list(COMPILED_ARRAY(compiled_arg, __VA_ARGS__))
#define COMPILED_INTS(...) compiled_ints(COMPILED_ARRAY(int64_t, __VA_ARGS__))

/* A scope that lasts to the end of the block, however that is left. */
#define COMPILED_SCOPE(graph, annotations)                                      \
    compiled_graph *const COMPILED_JOIN(compiled_scope_, __COUNTER__)           \
        __attribute__((cleanup(compiled_graph_leave_block), unused)) = (graph); \
    compiled_graph_enter(graph, annotations)

#define COMPILED_JOIN(a, b) COMPILED_JOIN_EXPANDED(a, b)
#define COMPILED_JOIN_EXPANDED(a, b) a##b

#ifdef __cplusplus
template <typename... Items> char (&compiled_count_items(Items...))[sizeof...(Items)];
#define COMPILED_ARRAY(type, ...) \
    std::initializer_list<type>{ __VA_ARGS__ }.begin(), sizeof compiled_count_items(__VA_ARGS__)
#define COMPILED_HERE(code) (compiled_site{ __FILE__, __LINE__, __func__, code })
#else
#define COMPILED_ARRAY(type, ...) \
    (const type[]){ __VA_ARGS__ }, sizeof((const type[]){ __VA_ARGS__ }) / sizeof(type)
#define COMPILED_HERE(code) ((compiled_site){ __FILE__, __LINE__, __func__, code })
#endif

#endif
