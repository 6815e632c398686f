#include "daemon/graph/write/print.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/graph/ir/literal.h"
#include "daemon/graph/ir/target.h"
#include "daemon/graph/read/comment.h"

#define INDENT "        "

static void write_args(GString *out, const struct arg *args, size_t count);

static void write_wrapped(GString *out, const char *opening, const struct arg *args, size_t count,
                          const char *closing)
{
    g_string_append(out, opening);
    write_args(out, args, count);
    g_string_append(out, closing);
}

static void write_arg(GString *out, const struct arg *arg)
{
    switch (arg->kind) {
    case ARG_NONE:
        g_string_append(out, "None");
        break;
    case ARG_BOOL:
        g_string_append(out, arg->integer ? "True" : "False");
        break;
    case ARG_INT:
        literal_write_integer(out, arg->integer);
        break;
    case ARG_FLOAT:
        literal_write_float(out, arg->real);
        break;
    case ARG_STRING:
        literal_write_string(out, arg->text);
        break;
    case ARG_NODE:
        g_string_append(out, arg->node->name);
        break;
    case ARG_LIST:
        write_wrapped(out, "[", arg->items, arg->count, "]");
        break;
    case ARG_COMPLEX:
        write_wrapped(out, "complex(", arg->items, arg->count, ")");
        break;
    case ARG_SIZE:
        g_string_append_printf(out, "Sym(%s)", size_text(arg->size));
        break;
    case ARG_DTYPE:
        g_string_append_printf(out, "torch.%s", dtype_def(arg->dtype)->torch_name);
        break;
    case ARG_ENUM:
        g_string_append_printf(out, "torch.%s", arg->text);
        break;
    case ARG_DEVICE:
        g_string_append(out, "device(type=");
        literal_write_string(out, arg->text);
        g_string_append_c(out, ')');
        break;
    }
}

static void write_args(GString *out, const struct arg *args, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        g_string_append(out, i > 0 ? ", " : "");
        if (args[i].keyword)
            g_string_append_printf(out, "%s = ", args[i].keyword);
        write_arg(out, &args[i]);
    }
}

static void write_call(GString *out, const struct node *node)
{
    const struct arg *args = node->args;
    size_t count = node->arg_count;
    bool infix = !target_is_op(node->target) && count > 0 && !args[count - 1].keyword &&
                 (args[0].kind == ARG_NODE || args[count - 1].kind == ARG_NODE);
    const char *sign = infix ? operator_of_target(node->target, count) : NULL;
    if (infix && count == 2 && node_calls(node, "operator.getitem")) {
        write_arg(out, &args[0]);
        write_wrapped(out, "[", &args[1], 1, "]");
    } else if (sign && count == 1) {
        write_wrapped(out, sign, args, 1, "");
    } else if (sign) {
        write_arg(out, &args[0]);
        g_string_append_printf(out, " %s ", sign);
        write_arg(out, &args[1]);
    } else {
        g_string_append(out, target_is_op(node->target) ? "torch.ops." : "");
        g_string_append(out, node->target);
        write_wrapped(out, "(", args, count, ")");
    }
}

static void write_attribute(GString *out, const char *path)
{
    if (dotted_name_parts(path) > 0) {
        g_string_append_printf(out, "self.%s", path);
        return;
    }
    g_string_append(out, "getattr(self, ");
    literal_write_string(out, path);
    g_string_append_c(out, ')');
}

void node_write(GString *out, const struct node *node)
{
    if (node->kind == NODE_OUTPUT) {
        write_wrapped(out, "return (", node->args, node->arg_count,
                      node->arg_count == 1 ? ",)" : ")");
        return;
    }
    g_string_append(out, node->name);
    if (node->type) {
        g_string_append(out, ": \"");
        type_write(out, node->type);
        g_string_append_c(out, '"');
    }
    g_string_append(out, node->kind == NODE_PLACEHOLDER ? "" : " = ");
    if (node->kind == NODE_ATTRIBUTE)
        write_attribute(out, node->target);
    else if (node->kind == NODE_CALL)
        write_call(out, node);
}

struct printer {
    GString *out;
    bool sort_keys;
    struct metadata meta; /* of the node before */
    GString *comment;     /* the one in force */
};

static void write_comment(struct printer *printer, const struct metadata *meta)
{
    const struct metadata *last = &printer->meta;
    if (meta->annotations == last->annotations && meta->stack_trace == last->stack_trace &&
        meta->backward == last->backward && meta->regenerated == last->regenerated &&
        meta->no_grad == last->no_grad)
        return;
    printer->meta = *meta;
    g_autoptr(GString) comment = g_string_new(NULL);
    comment_write(comment, meta, printer->sort_keys);
    if (g_string_equal(comment, printer->comment))
        return;
    bool first = printer->out->str[printer->out->len - 2] == ':';
    g_string_append_printf(printer->out, "%s" INDENT "%s\n", first ? "" : "\n", comment->str);
    g_string_assign(printer->comment, comment->str);
}

char *graph_print_with(const struct graph *graph, bool sort_keys)
{
    GString *out = g_string_new("class GraphModule(torch.nn.Module):\n    def forward(self");
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->nodes[i]->kind == NODE_PLACEHOLDER) {
            g_string_append(out, ", ");
            node_write(out, graph->nodes[i]);
        }
    }
    g_string_append(out, "):\n");
    if (graph->default_dtype != DTYPE_F32)
        g_string_append_printf(out, INDENT "torch.set_default_dtype(torch.%s)\n",
                               dtype_def(graph->default_dtype)->torch_name);
    if (graph->int4_block)
        g_string_append_printf(out, INDENT "assume_int4_block(%d)\n", graph->int4_block);

    g_autoptr(GString) comment = g_string_new(NULL);
    struct printer printer = { .out = out, .sort_keys = sort_keys, .comment = comment };
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind == NODE_ATTRIBUTE || node->kind == NODE_CALL)
            write_comment(&printer, &node->meta);
        if (node->kind != NODE_PLACEHOLDER) {
            g_string_append(out, INDENT);
            node_write(out, node);
            g_string_append_c(out, '\n');
        }
        if (node->alias_of)
            g_string_append_printf(out, INDENT "assume_alias(%s, %s, %" PRId64 ")\n", node->name,
                                   node->alias_of->name, node->alias_offset);
        if (node->frozen)
            g_string_append_printf(out, INDENT "assume_frozen(%s)\n", node->name);
    }
    return g_string_free(out, false);
}

char *graph_print(const struct graph *graph)
{
    return graph_print_with(graph, false);
}
