#include "daemon/kernel/cc/call_graph.h"

#include <string.h>

#include "daemon/kernel/common/words.h"

/* Functions whose result IEEE 754 leaves open, under their own names and the compilers'. */
#define INEXACT_FUNCTIONS                                                                     \
    "^(\\*|__builtin_|llvm\\.|__)*c?(a?(sin|cos|tan)(h|pi)?|atan2|sincos|expi?|exp(2|10|m1)|" \
    "log(2|10|1p)?|powi?|cbrt|hypot|erfc?|[lt]?gamma|[jy][01n]|fmuladd|(?<=c)(abs|arg|sqrt))" \
    "([fl]|f\\d+x?)?(_r|_finite|\\..*)?$"

struct node {
    const char *name;
    GPtrArray *callees; /* which may be inlined into it, even through a pointer that it takes */
    GPtrArray *regions; /* its OpenMP regions' bodies, which may not */
    bool is_inexact;
    bool is_contested; /* its neighbours have a say in whether it is inlined */
};

struct call_graph {
    GHashTable *nodes; /* by name */
    GRegex *inexact;
};

static void node_free(void *pointer)
{
    struct node *node = pointer;
    g_ptr_array_unref(node->callees);
    g_ptr_array_unref(node->regions);
    g_free(node);
}

static struct call_graph *call_graph_new(void)
{
    struct call_graph *graph = g_new(struct call_graph, 1);
    graph->nodes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, node_free);
    graph->inexact = g_regex_new(INEXACT_FUNCTIONS, G_REGEX_RAW, 0, NULL);
    return graph;
}

void call_graph_free(struct call_graph *graph)
{
    g_hash_table_unref(graph->nodes);
    g_regex_unref(graph->inexact);
    g_free(graph);
}

/* The name ends at the first of the `endings`. */
static struct node *node_named(struct call_graph *graph, const char *start, const char *endings)
{
    g_autofree char *name = g_strndup(start, strcspn(start, endings));
    struct node *node = g_hash_table_lookup(graph->nodes, name);
    if (!node) {
        node = g_new(struct node, 1);
        *node = (struct node){
            .name = name,
            .callees = g_ptr_array_new(),
            .regions = g_ptr_array_new(),
            .is_inexact = g_regex_match(graph->inexact, name, 0, NULL),
        };
        g_hash_table_insert(graph->nodes, g_steal_pointer(&name), node);
    }
    return node;
}

/* A symbol is written as NAME/NUMBER. */
static void add_gcc_symbols(struct call_graph *graph, struct node *user, const char *line)
{
    for (const char *word = line; (word = strchr(word, ' '));) {
        word++;
        if (word[strcspn(word, " /")] != '/')
            continue;
        struct node *used = node_named(graph, word, "/");
        g_ptr_array_add(strstr(used->name, "._omp_fn.") ? user->regions : user->callees, used);
    }
}

struct call_graph *call_graph_from_gcc(const char *dump)
{
    struct call_graph *graph = call_graph_new();
    const char *table = strstr(dump, "ymbol table:\n");
    g_auto(GStrv) lines = g_strsplit(table ? table : "", "\n", -1);
    struct node *node = NULL;
    for (char **line = lines; *line; line++) {
        if (!node || **line != ' ')
            node = node_named(graph, *line, "/");
        else if (g_str_has_prefix(*line, "  Type: function definition"))
            node->is_contested = true;
        else if (g_str_has_prefix(*line, "  Availability: overwritable"))
            node->is_contested = false;
        else if (STARTS_WITH_ONE_OF(*line, "  References:", "  Calls:"))
            add_gcc_symbols(graph, node, *line);
    }
    return graph;
}

static struct node *llvm_symbol(struct call_graph *graph, const char *at)
{
    return at[1] == '"' ? node_named(graph, at + 2, "\"") : node_named(graph, at + 1, " ,()");
}

/* LLVM weighs each call on its own, unless the callee is static. */
struct call_graph *call_graph_from_llvm(const char *code, const char *own)
{
    struct call_graph *graph = call_graph_new();
    g_auto(GStrv) lines = g_strsplit(code, "\n", -1);
    struct node *node = NULL;
    for (char **line = lines; *line; line++) {
        const char *at = strchr(*line, '@');
        if (at && **line != ' ') {
            node = llvm_symbol(graph, at);
            node->is_contested = g_str_has_prefix(*line, "define internal ") &&
                                 !strstr(node->name, own) && !strstr(node->name, ".omp") &&
                                 !(line > lines && strstr(line[-1], " alwaysinline"));
            at = strchr(at + 1, '@');
        }
        for (; node && at; at = strchr(at + 1, '@'))
            g_ptr_array_add(node->callees, llvm_symbol(graph, at));
    }
    return graph;
}

static void visit(GPtrArray *pending, GHashTable *seen, const GPtrArray *nodes)
{
    for (size_t i = 0; i < nodes->len; i++) {
        if (g_hash_table_add(seen, nodes->pdata[i]))
            g_ptr_array_add(pending, nodes->pdata[i]);
    }
}

/* All that could be inlined into the function. */
static GPtrArray *callees_of(const struct node *function)
{
    GPtrArray *found = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    visit(found, seen, function->callees);
    for (size_t i = 0; i < found->len; i++)
        visit(found, seen, ((const struct node *)found->pdata[i])->callees);
    return found;
}

static bool may_move_rounding(const GPtrArray *callees, bool rounds_freely)
{
    bool is_contested = false, is_sensitive = rounds_freely;
    for (size_t i = 0; i < callees->len; i++) {
        const struct node *callee = callees->pdata[i];
        is_contested |= callee->is_contested;
        is_sensitive |= callee->is_inexact;
    }
    return is_contested && is_sensitive;
}

bool call_graph_keeps_rounding(const struct call_graph *graph, const char *mark, bool rounds_freely)
{
    g_autoptr(GPtrArray) heads = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GHashTableIter nodes;
    void *name, *node;
    for (g_hash_table_iter_init(&nodes, graph->nodes);
         g_hash_table_iter_next(&nodes, &name, &node);) {
        if (strstr(name, mark) && g_hash_table_add(seen, node))
            g_ptr_array_add(heads, node);
    }
    for (size_t i = 0; i < heads->len; i++) {
        const struct node *head = heads->pdata[i];
        g_autoptr(GPtrArray) callees = callees_of(head);
        if (may_move_rounding(callees, rounds_freely))
            return false;
        visit(heads, seen, head->regions);
        for (size_t j = 0; j < callees->len; j++)
            visit(heads, seen, ((const struct node *)callees->pdata[j])->regions);
    }
    return heads->len > 0;
}

/* An inline variable or a template's has a guard. So has a function's static, whose name has a Z.
 */
static bool is_guard_at_file_scope(const char *name)
{
    return g_str_has_prefix(name, "_ZGV") && !g_str_has_prefix(name, "_ZGVZ");
}

static bool has_guard(const struct call_graph *graph, const char *name)
{
    if (!g_str_has_prefix(name, "_Z"))
        return false;
    g_autofree char *guard = g_strconcat("_ZGV", name + strlen("_Z"), NULL);
    return is_guard_at_file_scope(guard) && g_hash_table_contains(graph->nodes, guard);
}

bool call_graph_uses_guarded_variable(const struct call_graph *graph, const char *mark)
{
    GHashTableIter nodes;
    void *name, *node;
    for (g_hash_table_iter_init(&nodes, graph->nodes);
         g_hash_table_iter_next(&nodes, &name, &node);) {
        g_autoptr(GPtrArray) callees = strstr(name, mark) ? callees_of(node) : NULL;
        for (size_t i = 0; callees && i < callees->len; i++) {
            if (has_guard(graph, ((const struct node *)callees->pdata[i])->name))
                return true;
        }
    }
    return false;
}

bool call_graph_loads_no_job(const struct call_graph *graph, const char *own)
{
    GHashTableIter nodes;
    void *name, *node;
    for (g_hash_table_iter_init(&nodes, graph->nodes);
         g_hash_table_iter_next(&nodes, &name, &node);) {
        if (!g_str_has_prefix(name, INITIALIZER_PREFIX))
            continue;
        g_autoptr(GPtrArray) callees = callees_of(node);
        for (size_t i = 0; i < callees->len; i++) {
            const struct node *callee = callees->pdata[i];
            if (strstr(callee->name, own) || is_guard_at_file_scope(callee->name))
                return false;
        }
    }
    return true;
}
