#include "daemon/graph/ir/graph.h"

#include <string.h>

static const struct type *new_type(struct graph *graph, struct type type)
{
    return arena_copy(graph->arena, &type, sizeof type);
}

const struct type *type_tensor(struct graph *graph, enum dtype dtype, size_t rank,
                               const struct size *const *sizes, const struct size *const *strides)
{
    size_t bytes = rank * sizeof *sizes;
    struct type type = {
        .kind = TYPE_TENSOR,
        .dtype = dtype,
        .rank = rank,
        .sizes = arena_copy(graph->arena, sizes, bytes),
        .strides = strides ? arena_copy(graph->arena, strides, bytes) : NULL,
    };
    return new_type(graph, type);
}

const struct type *type_tuple(struct graph *graph, const struct type *const *items, size_t count)
{
    items = arena_copy(graph->arena, items, count * sizeof *items);
    return new_type(graph, (struct type){ .kind = TYPE_TUPLE, .count = count, .items = items });
}

const struct type *type_scalar(struct graph *graph, enum type_kind kind, const struct size *value)
{
    return new_type(graph, (struct type){ .kind = kind, .value = value });
}

void contiguous_strides(const struct size *const *sizes, size_t rank,
                        const struct size *strides[GRAPH_MAX_RANK])
{
    for (size_t i = rank; i-- > 0;) {
        if (i + 1 == rank)
            strides[i] = size_constant(sizes[i]->pool, 1);
        else if (size_is(sizes[i + 1], 0))
            strides[i] = strides[i + 1];
        else
            strides[i] = size_mul(strides[i + 1], sizes[i + 1]);
    }
}

void type_strides(const struct type *type, const struct size *strides[GRAPH_MAX_RANK])
{
    if (type->strides)
        memcpy(strides, type->strides, type->rank * sizeof *strides);
    else
        contiguous_strides(type->sizes, type->rank, strides);
}

bool type_is_contiguous(const struct type *type)
{
    if (!type->strides || type->rank == 0)
        return true;

    /* PyTorch writes Max(1, size) into strides, which differs only for an empty tensor. */
    const struct size *one = size_constant(type->sizes[0]->pool, 1);
    const struct size *plain = one, *clamped = one;
    bool dense = true;
    for (size_t i = type->rank; i-- > 0;) {
        const struct size *size = type->sizes[i];
        if (size_is(size, 0))
            return true;
        dense &= size == one || type->strides[i] == plain || type->strides[i] == clamped;
        plain = size_mul(plain, size);
        clamped = size_mul(clamped, size_max(size, one));
    }
    return dense;
}

bool type_same_sizes(const struct type *a, const struct type *b)
{
    return a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->sizes, b->sizes, a->rank * sizeof *a->sizes) == 0);
}

bool type_same_layout(const struct type *a, const struct type *b)
{
    if (!a || !b || a->kind != TYPE_TENSOR || b->kind != TYPE_TENSOR || a->dtype != b->dtype ||
        !type_same_sizes(a, b))
        return false;
    if (type_is_contiguous(a) || type_is_contiguous(b))
        return type_is_contiguous(a) && type_is_contiguous(b);
    for (size_t i = 0; i < a->rank; i++) {
        if (a->strides[i] != b->strides[i] && !size_is(a->sizes[i], 1))
            return false;
    }
    return true;
}

static void write_sizes(GString *text, const struct size *const *sizes, size_t rank)
{
    g_string_append_c(text, '[');
    for (size_t i = 0; i < rank; i++) {
        g_string_append(text, i > 0 ? ", " : "");
        g_string_append(text, size_text(sizes[i]));
    }
    g_string_append_c(text, ']');
}

static void write_condition(GString *text, const struct size *condition)
{
    if (size_is_constant(condition)) {
        g_string_append(text, condition->value ? "Sym(True)" : "Sym(False)");
        return;
    }
    const struct size *opposite = size_not(condition);
    bool negated = opposite->kind == SIZE_EQ || opposite->kind == SIZE_LT;
    const struct size *test = negated ? opposite : condition;
    if (test->kind == SIZE_EQ)
        g_string_append_printf(text, "Sym(%s(%s, %s))", negated ? "Ne" : "Eq",
                               size_text(test->operands[0]), size_text(test->operands[1]));
    else if (test->kind == SIZE_LT)
        g_string_append_printf(text, "Sym(%s %s %s)", size_text(test->operands[0]),
                               negated ? ">=" : "<", size_text(test->operands[1]));
    else
        g_string_append_printf(text, "Sym(Truth(%s))", size_text(test));
}

void type_write(GString *text, const struct type *type)
{
    if (!type) {
        g_string_append(text, "Any");
    } else if (type->kind == TYPE_NONE) {
        g_string_append(text, "None");
    } else if (type->kind == TYPE_TENSOR) {
        g_string_append(text, dtype_def(type->dtype)->name);
        write_sizes(text, type->sizes, type->rank);
        if (type->strides)
            write_sizes(text, type->strides, type->rank);
        g_string_append(text, type->device ? type->device : "");
    } else if (type->kind == TYPE_TUPLE) {
        g_string_append_c(text, '(');
        for (size_t i = 0; i < type->count; i++) {
            g_string_append(text, i > 0 ? ", " : "");
            type_write(text, type->items[i]);
        }
        g_string_append_c(text, ')');
    } else if (type->kind == TYPE_FLOAT) {
        g_string_append(text, "float");
    } else if (!type->value) {
        g_string_append(text, type->kind == TYPE_INT ? "int" : "bool");
    } else if (type->kind == TYPE_BOOL) {
        write_condition(text, type->value);
    } else {
        bool like_a_condition = type->value->kind == SIZE_EQ || type->value->kind == SIZE_LT;
        g_string_append_printf(text, "Sym(%s%s)", like_a_condition ? "+" : "",
                               size_text(type->value));
    }
}

const char *type_text(const struct graph *graph, const struct type *type)
{
    g_autoptr(GString) text = g_string_sized_new(64);
    type_write(text, type);
    return arena_strndup(graph->arena, text->str, text->len);
}
