/* Every op, with seeded random arguments of the right kinds: it compiles and has a gradient, or is
 * refused for a cause that lies in the arguments. ROUNDS=N tries more. */
#include <math.h>
#include <string.h>

#include "daemon/graph/compile.h"
#include "daemon/graph/cpu/target.h"
#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/passes/differentiate.h"
#include "daemon/graph/passes/lower.h"
#include "shared/scope.h"
#include "tests/support/prepared.h"

struct maker {
    GRand *random;
    struct graph *graph;
    const struct type *last; /* often repeated, so that operands fit each other */
};

#define ONE_OF(maker, type, ...) \
    ((type[]){ __VA_ARGS__ })[below(maker, COUNT_OF(((type[]){ __VA_ARGS__ })))]

static int below(struct maker *maker, size_t limit)
{
    return g_rand_int_range(maker->random, 0, limit);
}

static enum dtype random_dtype(struct maker *maker)
{
    return ONE_OF(maker, enum dtype, DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_BF16,
                  DTYPE_F64, DTYPE_I64, DTYPE_I64, DTYPE_BOOL, DTYPE_U8, DTYPE_C64);
}

static const struct size *random_size(struct maker *maker)
{
    int size = ONE_OF(maker, int, 0, 1, 1, 2, 2, 2, 3, 4, 4, -1);
    return size < 0 ? size_symbol(maker->graph->sizes, "s0")
                    : size_constant(maker->graph->sizes, size);
}

static struct arg random_tensor(struct maker *maker, const char *name)
{
    const struct size *sizes[GRAPH_MAX_RANK];
    size_t rank = ONE_OF(maker, size_t, 0, 1, 1, 2, 2, 2, 3, 4);
    for (size_t d = 0; d < rank; d++)
        sizes[d] = random_size(maker);
    const struct type *like = maker->last && below(maker, 3) ? maker->last : NULL;
    enum dtype dtype = like && below(maker, 4) ? like->dtype : random_dtype(maker);
    if (g_str_has_prefix(name, "ind") && below(maker, 4))
        dtype = DTYPE_I64;
    maker->last = type_tensor(maker->graph, dtype, like ? like->rank : rank,
                              like ? like->sizes : sizes, NULL);
    return arg_node(
        graph_add(maker->graph, NODE_PLACEHOLDER, "x", "x", NULL, 0, maker->last, NULL));
}

static struct arg random_int(struct maker *maker)
{
    if (below(maker, 30) == 0)
        return arg_int(ONE_OF(maker, int64_t, INT64_MAX, INT64_MIN, INT64_C(1) << 40, 17));
    return below(maker, 2) ? arg_size(random_size(maker)) : arg_int(below(maker, 4) - 2);
}

static struct arg random_text(struct maker *maker, const struct op_parameter *parameter)
{
    if (g_str_has_prefix(parameter->type, "str"))
        return arg_text(ARG_STRING, ONE_OF(maker, const char *, "floor", "sum", "mean", "amax",
                                           "prod", "reflect", "tanh"));
    return arg_text(ARG_ENUM,
                    ONE_OF(maker, const char *, "strided", "channels_last", "contiguous_format"));
}

static struct arg random_item(struct maker *maker, const struct op_parameter *parameter)
{
    enum parameter_kind kind = parameter->kind;
    if (kind == PARAMETER_ANY || below(maker, 40) == 0)
        kind = ONE_OF(maker, enum parameter_kind, PARAMETER_TENSOR, PARAMETER_SCALAR);
    switch (kind) {
    case PARAMETER_TENSOR:
        return random_tensor(maker, parameter->name);
    case PARAMETER_SCALAR:
    case PARAMETER_FLOAT:
        return below(maker, 2) ? random_int(maker)
                               : arg_float(ONE_OF(maker, double, 0.5, 0, -2.5, INFINITY, NAN));
    case PARAMETER_INT:
        return random_int(maker);
    case PARAMETER_BOOL:
        return arg_bool(below(maker, 2));
    case PARAMETER_DTYPE:
        return arg_dtype(random_dtype(maker));
    default:
        return random_text(maker, parameter);
    }
}

static struct arg random_argument(struct maker *maker, const struct op_parameter *parameter)
{
    if (parameter->optional && below(maker, 2))
        return arg_none();
    if (!parameter->list)
        return random_item(maker, parameter);
    struct arg items[8];
    size_t count =
        parameter->repeat > 1 && below(maker, 8) ? parameter->repeat : (size_t)below(maker, 4);
    for (size_t i = 0; i < count; i++)
        items[i] = parameter->optional_items && below(maker, 3) == 0
                       ? arg_none()
                       : random_item(maker, parameter);
    return arg_list(maker->graph, items, count);
}

static struct graph *random_call(GRand *random, const struct op *op)
{
    struct maker maker = { random, graph_new(), NULL };
    struct graph *graph = maker.graph;
    const struct size *symbol = size_symbol(graph->sizes, "s0");
    size_assume_nonnegative(symbol);
    graph_add(graph, NODE_PLACEHOLDER, "n", "n", NULL, 0, type_scalar(graph, TYPE_INT, symbol),
              NULL);

    g_autofree struct arg *args = g_new(struct arg, op->parameter_count);
    size_t count = 0;
    for (size_t i = 0; i < op->parameter_count; i++) {
        const struct op_parameter *parameter = &op->parameters[i];
        if (!parameter->default_value || below(&maker, 2))
            args[count++] = arg_keyword(parameter->name, random_argument(&maker, parameter));
    }
    graph_add(graph, NODE_CALL, "y", op->target, args, count, NULL, NULL);
    return graph;
}

/* The call's result, or the first of several, becomes the output. */
static void add_output(struct graph *graph)
{
    struct node *result = graph->nodes[graph->count - 1];
    const struct type *type = result->type;
    if (type && type->kind == TYPE_TUPLE)
        result = type->count ? GRAPH_CALL(graph, "operator.getitem", type->items[0], NULL,
                                          arg_node(result), arg_int(0))
                             : NULL;
    struct arg output = arg_node(result);
    graph_add(graph, NODE_OUTPUT, "output", "output", &output, 1, NULL, NULL);
}

static void expect_fair_refusal(struct sandbox *box, const struct graph *graph, const struct op *op,
                                const struct error *err)
{
    bool lacks_gradient = strstr(err->message, "no gradient is known") && !op->def->host;
    if (strstr(err->message, "a formula") || strstr(err->message, "no op gives") || lacks_gradient)
        fail_msg("%s\n%s", err->message, sandbox_printed(box, graph));
}

static bool try_call(struct sandbox *box, GRand *random, const struct op *op)
{
    struct error err = { 0 };
    AUTO_GRAPH struct graph *graph = random_call(random, op);
    bool typed = graph_infer_types(graph, &err);
    add_output(graph);
    bool compiled = typed && graph_compile(graph, &target_find("avx2", NULL)->backend, &err);
    AUTO_GRAPH struct graph *joint =
        compiled ? graph_differentiate(graph, &(struct gradient_options){ 0 }, &err) : NULL;
    if (joint &&
        !(graph_infer_types(joint, &err) &&
          graph_compile(joint, &target_find("avx2", NULL)->backend, &err)) &&
        err.code != ERR_LIMIT)
        fail_msg("%s\n%s", err.message, sandbox_printed(box, joint));
    expect_fair_refusal(box, graph, op, &err);
    return compiled;
}

static void every_op_compiles_or_is_refused(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    const char *wanted = getenv("COMPILED_TEST_ROUNDS");
    size_t rounds = wanted ? strtoul(wanted, NULL, 10) : 12;
    size_t tried = 0, compiled = 0;
    for (size_t i = 0; i < op_table()->ops->len; i++) {
        const struct op *op = op_table()->ops->pdata[i];
        for (size_t round = 0; round < rounds && !op->helper && !op->twin; round++, tried++)
            compiled += try_call(*state, random, op);
    }
    assert_in_range(compiled, tried / 4, tried * 3 / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(every_op_compiles_or_is_refused) };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
