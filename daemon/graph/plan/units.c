#include "daemon/graph/plan/units.h"

#include <string.h>

#include "daemon/graph/fusion/expr.h"

enum {
    /* Units build in parallel, but each one costs a start of the compiler and its own helpers. */
    LINES_IN_A_UNIT = 400,
    MAX_UNITS = 64,
    MAX_NAMED_OPS = 6,
    MAX_OP_NAME = 32,
    HEADER_LINES = 4, /* of a function: an empty one, two of its signature, and the brace */
};

struct function {
    const char *symbol;
    const char *text;
    size_t line_count;
    GPtrArray *kernels;
};

struct function_set {
    struct planner *planner;
    GPtrArray *functions;
    GHashTable *by_text;
    GHashTable *kernel_indices; /* by the packed kernel, + 1 */
    size_t line_count;
};

struct function_set *function_set_new(struct planner *planner)
{
    struct arena *arena = planner->arena;
    struct function_set *set = ARENA_NEW(arena, struct function_set, 1);
    *set =
        (struct function_set){ .planner = planner,
                               .functions = arena_list(arena),
                               .by_text = arena_table(arena, g_str_hash, g_str_equal),
                               .kernel_indices = arena_table(arena, g_bytes_hash, g_bytes_equal) };
    return set;
}

/* "aten._softmax.default" gives "softmax". Only letters and digits of a target become code. */
static char *op_name(const char *target)
{
    const char *dot = strchr(target, '.');
    GString *name = g_string_new(NULL);
    for (const char *c = dot ? dot + 1 : target; *c && *c != '.' && name->len < MAX_OP_NAME; c++)
        if (g_ascii_isalnum(*c) || (*c == '_' && name->len > 0 && g_ascii_isalnum(c[1])))
            g_string_append_c(name, *c);
    return g_string_free(name, false);
}

/* Views are named only where there is nothing else. */
static void append_op_names(GString *symbol, const struct graph *graph, const struct body *body,
                            uint32_t region, bool views)
{
    g_autoptr(GArray) origins = g_array_new(false, false, sizeof(uint32_t));
    for (size_t i = 0; i < body->traces->len; i++) {
        const struct prim *prim = g_array_index(body->traces, struct trace, i).prim;
        if (views || (!prim_is_view(prim) && prim->kind != PRIM_STORE))
            collect_origins(origins, prim, region);
    }
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < origins->len && names->len < MAX_NAMED_OPS; i++) {
        const struct node *node = graph->nodes[g_array_index(origins, uint32_t, i)];
        if (node->kind != NODE_CALL || g_str_has_prefix(node->target, "operator."))
            continue;
        g_autofree char *name = op_name(node->target);
        if (g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
            continue;
        g_string_append_printf(symbol, "%s_", name);
        g_ptr_array_add(names, g_steal_pointer(&name));
    }
}

static struct function *find_function(struct function_set *set, const struct body *body,
                                      const struct kernel_code *code, uint32_t region)
{
    struct function *function = g_hash_table_lookup(set->by_text, code->text);
    if (function)
        return function;

    struct arena *arena = set->planner->arena;
    g_autoptr(GString) ops = g_string_new(NULL);
    for (int views = 0; views < 2 && ops->len == 0; views++)
        append_op_names(ops, set->planner->program->graph, body, region, views);
    function = ARENA_NEW(arena, struct function, 1);
    *function = (struct function){
        .symbol =
            arena_printf(arena, "fused_%s%u", ops->len ? ops->str : "copy_", set->functions->len),
        .text = arena_printf(arena, "%s", code->text),
        .line_count = code->line_count,
        .kernels = arena_list(arena),
    };
    g_hash_table_insert(set->by_text, (gpointer)function->text, function);
    g_ptr_array_add(set->functions, function);
    set->line_count += code->line_count;
    return function;
}

/* For each expression, the positions in `origins` of the nodes that it was computed for. */
static GArray **trace_origins(const struct body *body, const GArray *origins, uint32_t region)
{
    GArray **positions = ARENA_NEW(body->arena, GArray *, body->exprs->len);
    for (size_t i = 0; i < body->traces->len; i++) {
        const struct trace *trace = &g_array_index(body->traces, struct trace, i);
        GArray **nodes = &positions[trace->expr->id];
        if (!*nodes)
            *nodes = arena_array(body->arena, sizeof(uint32_t));
        collect_origins(*nodes, trace->prim, region);
    }
    for (size_t id = 0; id < body->exprs->len; id++) {
        uint32_t position = 0;
        for (size_t i = 0; positions[id] && i < positions[id]->len; i++) {
            uint32_t *node = &g_array_index(positions[id], uint32_t, i);
            while (g_array_index(origins, uint32_t, position) != *node)
                position++;
            *node = position;
        }
    }

    /* A load or a step on the way to a node's value belongs to the node that uses it. */
    for (size_t id = body->exprs->len; id-- > 0;) {
        const struct expr *input;
        for (size_t i = 0; positions[id] && (input = expr_input(body_expr(body, id), i)); i++)
            if (!positions[input->id] || positions[input->id]->len == 0)
                positions[input->id] = positions[id];
    }
    return positions;
}

/* In the body's arena, with lines counted from the function's first statement. */
static Pb__Kernel draft_kernel(const struct function *function, const struct body *body,
                               const struct kernel_code *code, GArray *const *positions)
{
    Pb__Kernel kernel = PB__KERNEL__INIT;
    kernel.symbol = (char *)function->symbol;
    kernel.lines = ARENA_NEW(body->arena, Pb__Kernel__Line *, code->lines->len);
    for (size_t i = 0; i < code->lines->len; i++) {
        const struct kernel_line *source = &g_array_index(code->lines, struct kernel_line, i);
        const GArray *origins = positions[source->expr->id];
        if (!origins || origins->len == 0)
            continue;
        Pb__Kernel__Line *line = ARENA_NEW(body->arena, Pb__Kernel__Line, 1);
        pb__kernel__line__init(line);
        line->line = source->line;
        line->n_origins = origins->len;
        line->origins = (uint32_t *)origins->data;
        kernel.lines[kernel.n_lines++] = line;
    }

    kernel.faults = ARENA_NEW(body->arena, Pb__Kernel__Fault *, code->faults->len);
    for (; kernel.n_faults < code->faults->len; kernel.n_faults++) {
        const struct expr *check = code->faults->pdata[kernel.n_faults];
        const GArray *origins = positions[check->id];
        Pb__Kernel__Fault *fault = ARENA_NEW(body->arena, Pb__Kernel__Fault, 1);
        pb__kernel__fault__init(fault);
        fault->message = (char *)check->message;
        fault->has_origin = origins && origins->len > 0;
        fault->origin = fault->has_origin ? g_array_index(origins, uint32_t, 0) : 0;
        kernel.faults[kernel.n_faults] = fault;
    }
    return kernel;
}

static void free_kernel(gpointer kernel)
{
    pb__kernel__free_unpacked(kernel, NULL);
}

uint32_t function_set_add(struct function_set *set, const struct body *body,
                          const struct kernel_code *code, const GArray *origins, uint32_t region)
{
    struct function *function = find_function(set, body, code, region);
    Pb__Kernel draft = draft_kernel(function, body, code, trace_origins(body, origins, region));
    size_t size = pb__kernel__get_packed_size(&draft);
    uint8_t *packed = g_malloc(size);
    pb__kernel__pack(&draft, packed);
    g_autoptr(GBytes) key = g_bytes_new_take(packed, size);
    uint32_t known = GPOINTER_TO_UINT(g_hash_table_lookup(set->kernel_indices, key));
    if (known)
        return known - 1;

    struct planner *planner = set->planner;
    Pb__Kernel *kernel =
        arena_own(planner->arena, pb__kernel__unpack(NULL, size, packed), free_kernel);
    g_ptr_array_add(function->kernels, kernel);
    g_ptr_array_add(planner->kernels, kernel);
    g_hash_table_insert(set->kernel_indices,
                        arena_own(planner->arena, g_bytes_ref(key), (GDestroyNotify)g_bytes_unref),
                        GUINT_TO_POINTER(planner->kernels->len));
    return planner->kernels->len - 1;
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

static void place_function(const struct function *function, uint32_t unit, size_t lines_before)
{
    for (size_t i = 0; i < function->kernels->len; i++) {
        Pb__Kernel *kernel = function->kernels->pdata[i];
        kernel->unit = unit;
        kernel->first_line = lines_before + 2;
        kernel->last_line = lines_before + HEADER_LINES + function->line_count + 1;
        for (size_t j = 0; j < kernel->n_lines; j++)
            kernel->lines[j]->line += lines_before + HEADER_LINES + 1;
    }
}

static char *write_unit(struct function *const *functions, size_t count, uint32_t number,
                        const struct backend *backend, GPtrArray *routines)
{
    g_autoptr(GString) code = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(code,
                               "\nint %s(\n    void *const *data, const i64 *scalars, i64 begin, "
                               "i64 end, void *scratch)\n{\n%s}\n",
                               functions[i]->symbol, functions[i]->text);

    GString *unit = g_string_new(NULL);
    backend->write_preamble(backend, unit, code->str, routines);
    size_t lines = count_lines(unit->str);
    for (size_t i = 0; i < count; i++) {
        place_function(functions[i], number, lines);
        lines += HEADER_LINES + functions[i]->line_count + 1;
    }
    g_string_append(unit, code->str);
    return g_string_free(unit, false);
}

void function_set_finish(struct function_set *set, const struct backend *backend, Pb__Plan *plan)
{
    struct arena *arena = set->planner->arena;
    struct function *const *functions = (struct function *const *)set->functions->pdata;
    size_t unit_count = CLAMP(set->line_count / LINES_IN_A_UNIT, 1, MAX_UNITS);
    GPtrArray *units = arena_list(arena);
    g_autoptr(GPtrArray) routines = g_ptr_array_new_with_free_func(g_free);

    size_t first = 0;
    size_t lines = 0;
    for (size_t i = 0; i < set->functions->len; i++) {
        lines += functions[i]->line_count;
        if (lines * unit_count < set->line_count * (units->len + 1))
            continue;
        char *unit = write_unit(functions + first, i + 1 - first, units->len, backend, routines);
        g_ptr_array_add(units, arena_own(arena, unit, g_free));
        first = i + 1;
    }
    for (size_t i = 0; i < routines->len; i++) {
        GString *unit = g_string_new(NULL);
        backend->write_routine(backend, unit, routines->pdata[i], routines);
        g_ptr_array_add(units, arena_own(arena, g_string_free(unit, false), g_free));
    }
    plan->n_units = units->len;
    plan->units = (char **)units->pdata;
}
