#include "daemon/graph/read/text_reader.h"

#include <string.h>

#include "daemon/graph/ir/literal.h"
#include "daemon/graph/ir/target.h"
#include "daemon/graph/read/wrappers.h"

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static size_t list_bytes(const struct arg *arg)
{
    size_t bytes = 0;
    for (size_t i = 0; arg->kind == ARG_LIST && i < arg->count; i++)
        bytes += sizeof *arg + list_bytes(&arg->items[i]);
    return bytes;
}

static bool read_name(struct frame *frame, const struct expr *expr, struct arg *arg)
{
    struct graph *graph = frame->reader->graph;
    const struct arg *known = g_hash_table_lookup(frame->values, expr->text);
    const char *constant = known ? NULL : after_prefix(expr->text, "torch.");
    enum dtype dtype;
    double real;
    if (known)
        *arg = *known;
    else if (strcmp(expr->text, "None") == 0)
        *arg = arg_none();
    else if (strcmp(expr->text, "True") == 0 || strcmp(expr->text, "False") == 0)
        *arg = arg_bool(*expr->text == 'T');
    else if (literal_float(expr, &real))
        *arg = arg_float(real);
    else if (constant && dtype_find(constant, &dtype))
        *arg = arg_dtype(dtype);
    else if (constant && dotted_name_parts(constant) == 1)
        *arg = arg_text(ARG_ENUM, graph_intern(graph, constant));
    else if (size_find_symbol(graph->sizes, expr->text))
        *arg = arg_size(size_find_symbol(graph->sizes, expr->text));
    else
        return frame_error(frame, expr->start, "'%s' is not defined before this", expr->text);
    return frame_repeat(frame, expr->start, list_bytes(arg));
}

static bool read_items(struct frame *frame, struct expr *const *items, size_t count,
                       struct arg *list)
{
    struct graph *graph = frame->reader->graph;
    struct arg *args = ARENA_NEW(graph->arena, struct arg, count);
    *list = (struct arg){ .kind = ARG_LIST, .count = count, .items = args };
    for (size_t i = 0; i < count; i++) {
        if (!frame_read_arg(frame, items[i], &args[i]))
            return false;
        args[i].keyword = items[i]->keyword ? graph_intern(graph, items[i]->keyword) : NULL;
    }
    return true;
}

static bool real_part(const struct expr *expr, double *value)
{
    *value = (double)expr->integer;
    return expr->kind == EXPR_INT || literal_float(expr, value);
}

/* 2j, (1-2j) or complex(1.0, -2.0). */
static bool read_complex(struct graph *graph, const struct expr *expr, struct arg *arg)
{
    double real = 0, imaginary = expr->real;
    bool difference = expr_is(expr, EXPR_BINARY, "-");
    if (expr_is(expr, EXPR_CALL, "complex") && expr->count == 2) {
        if (!real_part(expr->items[0], &real) || !real_part(expr->items[1], &imaginary))
            return false;
    } else if (difference || expr_is(expr, EXPR_BINARY, "+")) {
        if (!real_part(expr->items[0], &real) || expr->items[1]->kind != EXPR_IMAGINARY)
            return false;
        imaginary = difference ? -expr->items[1]->real : expr->items[1]->real;
    } else if (expr->kind != EXPR_IMAGINARY) {
        return false;
    }
    *arg = arg_list(graph, (struct arg[]){ arg_float(real), arg_float(imaginary) }, 2);
    arg->kind = ARG_COMPLEX;
    return true;
}

static bool read_device(struct graph *graph, const struct expr *expr, struct arg *arg)
{
    if (!(expr_is(expr, EXPR_CALL, "device") || expr_is(expr, EXPR_CALL, "torch.device")) ||
        expr->count == 0 || expr->items[0]->kind != EXPR_STRING)
        return false;
    const char *name = expr->items[0]->text;
    if (expr->count > 1)
        name = arena_printf(graph->arena, "%s:%d", name, (int)expr->items[1]->integer);
    *arg = arg_text(ARG_DEVICE, graph_intern(graph, name));
    return true;
}

bool frame_read_arg(struct frame *frame, const struct expr *expr, struct arg *arg)
{
    struct text_reader *reader = frame->reader;
    double real;
    if (expr->kind == EXPR_NAME)
        return read_name(frame, expr, arg);
    if (expr->kind == EXPR_LIST || expr->kind == EXPR_TUPLE)
        return read_items(frame, expr->items, expr->count, arg);

    if (expr->kind == EXPR_INT) {
        *arg = arg_int(expr->integer);
    } else if (literal_float(expr, &real)) {
        *arg = arg_float(real);
    } else if (expr->kind == EXPR_STRING) {
        *arg = arg_text(ARG_STRING, graph_intern(reader->graph, expr->text));
    } else if (expr_is(expr, EXPR_CALL, "Sym") && expr->count == 1) {
        const struct size *size = size_read(reader->types, expr->items[0], reader->err);
        if (!size)
            return frame_blame(frame, expr->start);
        *arg = arg_size(size);
    } else if (expr_is(expr, EXPR_CALL, "slice")) {
        target_refuse("indexing with a slice", reader->err);
        return frame_blame(frame, expr->start);
    } else if (!read_device(reader->graph, expr, arg) && !read_complex(reader->graph, expr, arg)) {
        return frame_error(frame, expr->start, "expected a node's name or a literal");
    }
    return true;
}

bool frame_read_type(struct frame *frame, const struct expr *expr, bool of_input,
                     const struct type **type)
{
    *type = NULL;
    if (!expr || expr->kind != EXPR_STRING)
        return true;
    size_t fault;
    *type = type_read(frame->reader->types, expr->text, of_input, &fault, frame->reader->err);
    return *type || frame_blame(frame, expr->start + 1 + fault);
}

/* "a.0.b" for `getattr(self.a, "0").b`, and "" for `self`. Null for what is not under `self`. */
static const char *attribute_path(struct arena *arena, const struct expr *expr)
{
    if (expr->kind == EXPR_NAME)
        return strcmp(expr->text, "self") == 0 ? "" : after_prefix(expr->text, "self.");
    const char *last = expr->kind == EXPR_METHOD && expr->count == 1 ? expr->text : NULL;
    if (expr_is(expr, EXPR_CALL, "getattr") && expr->count == 2 &&
        expr->items[1]->kind == EXPR_STRING)
        last = expr->items[1]->text;
    const char *first = last ? attribute_path(arena, expr->items[0]) : NULL;
    return first ? arena_printf(arena, "%s%s%s", first, *first ? "." : "", last) : NULL;
}

struct assignment {
    struct frame *frame;
    const char *name;
    const struct expr *type;
    const struct expr *expr;
    struct arg *value;
};

static bool add_node(const struct assignment *to, enum node_kind kind, const char *target,
                     struct arg args)
{
    struct graph *graph = to->frame->reader->graph;
    const struct type *type;
    if (!frame_read_type(to->frame, to->type, kind == NODE_ATTRIBUTE, &type))
        return false;
    *to->value = arg_node(
        graph_add(graph, kind, to->name, target, args.items, args.count, type, &to->frame->meta));
    return graph_check_count(graph, to->frame->reader->err) ||
           frame_blame(to->frame, to->expr->start);
}

/* `name` is as it is printed. The arguments are those of the expression from `first` on. */
static bool add_call(const struct assignment *to, const char *name, size_t first)
{
    struct text_reader *reader = to->frame->reader;
    const char *target = target_read(reader->graph, name, reader->err);
    if (target && target_is_op(target) && !g_str_has_prefix(name, "torch.ops.")) {
        target_refuse(name, reader->err);
        target = NULL;
    }
    if (!target)
        return frame_blame(to->frame, to->expr->start);
    struct arg args;
    size_t count = to->expr->count - first;
    return read_items(to->frame, count > 0 ? to->expr->items + first : NULL, count, &args) &&
           add_node(to, NODE_CALL, target, args);
}

static bool read_wrapper(const struct assignment *to, const struct wrapper *wrapper)
{
    struct arg args;
    if (!read_items(to->frame, to->expr->items, to->expr->count, &args))
        return false;
    while (args.count > 0 && args.items[args.count - 1].keyword)
        args.count--;
    const char *nested = NULL;
    if (args.count >= wrapper->first_operand && args.items[wrapper->graph].kind == ARG_STRING)
        nested = args.items[wrapper->graph].text;
    if (!nested || !listing_nested(to->frame->source, nested))
        return frame_error(to->frame, to->expr->start,
                           "the class that this calls is missing below the graph");

    struct frame *frame = to->frame;
    bool outer = frame->meta.no_grad;
    if (!wrapper_enter(wrapper, args.items, &frame->meta.no_grad, frame->reader->err))
        return frame_blame(frame, to->expr->start);
    bool done = frame_inline(frame, to->expr->start, nested, args.items + wrapper->first_operand,
                             args.count - wrapper->first_operand, to->value);
    frame->meta.no_grad = outer;
    return done;
}

static bool read_effect(const struct assignment *to)
{
    struct graph *graph = to->frame->reader->graph;
    size_t count = MAX(frame_picked_count(to->frame, to->name), 2);
    struct arg *results = ARENA_NEW(graph->arena, struct arg, count);
    struct assignment call = { to->frame, to->name, NULL, to->expr, &results[1] };
    if (!frame_read_arg(to->frame, to->expr->items[0], &results[0]) ||
        !add_call(&call, to->expr->items[1]->text, 2))
        return false;
    struct arg tuple = results[1];
    for (size_t i = 1; count > 2 && i < count; i++)
        results[i] = arg_node(
            GRAPH_CALL(graph, "operator.getitem", NULL, &to->frame->meta, tuple, arg_int(i - 1)));
    *to->value = (struct arg){ .kind = ARG_LIST, .count = count, .items = results };
    return true;
}

/* The op that is its first argument becomes a string, which a host can be given. */
static bool read_functional_wrapper(const struct assignment *to)
{
    struct expr *wrapped = to->expr->items[0];
    const char *target =
        target_read(to->frame->reader->graph, wrapped->text, to->frame->reader->err);
    if (!target)
        return frame_blame(to->frame, wrapped->start);
    wrapped->kind = EXPR_STRING;
    wrapped->text = target;
    return add_call(to, to->expr->text, 0);
}

static bool read_call(const struct assignment *to)
{
    const struct expr *call = to->expr;
    const char *module = after_prefix(call->text, "self.");
    struct arg args;
    if (module && listing_nested(to->frame->source, module))
        return read_items(to->frame, call->items, call->count, &args) &&
               frame_inline(to->frame, call->start, module, args.items, args.count, to->value);

    /* It checks the inputs against their types, as every run does. */
    if (g_strcmp0(module, "_guards_fn") == 0)
        return true;

    if (after_prefix(call->text, "torch.ops.higher_order.")) {
        if (wrapper_find(call->text))
            return read_wrapper(to, wrapper_find(call->text));
        if (strcmp(call->text, WITH_EFFECTS) == 0 && call->count >= 2 &&
            call->items[1]->kind == EXPR_NAME)
            return read_effect(to);
        if (target_is_functional_wrapper(after_prefix(call->text, "torch.ops.")) &&
            call->count >= 1 && call->items[0]->kind == EXPR_NAME)
            return read_functional_wrapper(to);
    }
    return add_call(to, call->text, 0);
}

/* An inlined graph's results are a list, and picking from one needs no node. */
static bool read_getitem(const struct assignment *to)
{
    const struct expr *name = to->expr->items[0], *index = to->expr->items[1];
    const struct arg *list =
        name->kind == EXPR_NAME ? g_hash_table_lookup(to->frame->values, name->text) : NULL;
    if (!list || list->kind != ARG_LIST)
        return add_call(to, "operator.getitem", 0);
    if (index->kind != EXPR_INT || index->integer < 0 || index->integer >= list->count)
        return frame_error(to->frame, index->start, "there are only %u results", list->count);
    *to->value = list->items[index->integer];
    if (to->value->kind == ARG_NODE && !to->value->node->type)
        return frame_read_type(to->frame, to->type, false, &to->value->node->type);
    return true;
}

bool frame_read_value(struct frame *frame, const char *name, const struct expr *type,
                      const struct expr *expr, struct arg *value)
{
    struct assignment to = { frame, name, type, expr, value };
    struct graph *graph = frame->reader->graph;
    *value = arg_none();

    const char *path = attribute_path(frame->reader->scratch, expr);
    if (path && listing_nested(frame->source, path)) {
        *value = arg_text(ARG_STRING, graph_intern(graph, path));
        return true;
    }
    if (path) {
        g_autofree char *whole = g_strconcat(frame->path, path, NULL);
        return add_node(&to, NODE_ATTRIBUTE, whole, arg_list(graph, NULL, 0));
    }
    if (expr->kind == EXPR_CALL)
        return read_call(&to);
    if (expr->kind == EXPR_INDEX)
        return read_getitem(&to);

    bool operation = expr->kind == EXPR_UNARY || expr->kind == EXPR_BINARY;
    const char *target = operation ? target_of_operator(expr->text, expr->count) : NULL;
    return target ? add_call(&to, target, 0) : frame_read_arg(frame, expr, value);
}
