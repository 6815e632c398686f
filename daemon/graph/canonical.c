#include "daemon/graph/canonical.h"

#include <string.h>

#include "daemon/graph/ir/literal.h"
#include "daemon/graph/ir/verify.h"
#include "daemon/graph/passes/lower.h"
#include "daemon/graph/read/text.h"
#include "daemon/graph/write/print.h"

/* PyTorch's message goes on to name symbols and a node. */
static const char generated_message[] = "Runtime assertion failed";

struct renamer {
    struct graph *form;
    const struct size **symbols; /* by their number in the source */
    const struct node *node;     /* the one being copied */
    GHashTable *types;           /* of calls: the source's -> the form's */
    bool *is_output;             /* by the index of a node */
    const struct node *last_call;
    json_t *last_annotations;
};

/* Symbols are numbered as they first appear. */
static const struct size *rename_symbol(const struct size *symbol, void *context)
{
    struct renamer *renamer = context;
    const struct size **renamed = &renamer->symbols[symbol->value];
    if (!*renamed) {
        struct size_pool *pool = renamer->form->sizes;
        char name[32];
        g_snprintf(name, sizeof name, "%c%zu", node_is_input(renamer->node) ? 's' : 'u',
                   size_pool_symbol_count(pool));
        *renamed = size_symbol(pool, name);
        if (symbol->low == 0)
            size_assume_nonnegative(*renamed);
    }
    return *renamed;
}

static const struct size *rename_size(struct renamer *renamer, const struct size *size)
{
    return size ? size_substitute(renamer->form->sizes, size, rename_symbol, renamer) : NULL;
}

static const struct size *const *rename_sizes(struct renamer *renamer,
                                              const struct size *const *sizes, size_t count)
{
    const struct size **renamed = ARENA_NEW(renamer->form->arena, const struct size *, count);
    for (size_t i = 0; i < count; i++)
        renamed[i] = rename_size(renamer, sizes[i]);
    return sizes ? renamed : NULL;
}

/* Once types are inferred, no strides means contiguous. Read back, it means that for inputs alone.
 */
static const struct type *rename_type(struct renamer *renamer, const struct type *type)
{
    bool input = node_is_input(renamer->node);
    struct type *renamed = input || !type ? NULL : g_hash_table_lookup(renamer->types, type);
    if (renamed || !type)
        return renamed;

    struct arena *arena = renamer->form->arena;
    renamed = arena_copy(arena, type, sizeof *type);
    renamed->value = rename_size(renamer, type->value);
    renamed->sizes = rename_sizes(renamer, type->sizes, type->rank);
    if (type->kind == TYPE_TENSOR && type_is_contiguous(type)) {
        const struct size **strides = ARENA_NEW(arena, const struct size *, GRAPH_MAX_RANK);
        contiguous_strides(renamed->sizes, type->rank, strides);
        renamed->strides = input ? NULL : strides;
    } else if (type->strides) {
        renamed->strides = rename_sizes(renamer, type->strides, type->rank);
    }

    const struct type **items = ARENA_NEW(arena, const struct type *, type->count);
    for (size_t i = 0; i < type->count; i++)
        items[i] = rename_type(renamer, type->items[i]);
    renamed->items = items;
    if (!input)
        g_hash_table_insert(renamer->types, (void *)type, renamed);
    return renamed;
}

/* The stride of a dimension of size 1 decides no code, but the caller sees an output's. */
static const struct type *rename_output_type(struct renamer *renamer, const struct type *type)
{
    const struct type *renamed = rename_type(renamer, type);
    if (!type || !type->strides)
        return renamed;
    const struct size *strides[GRAPH_MAX_RANK];
    type_strides(renamed, strides);
    for (size_t d = 0; d < type->rank; d++) {
        if (size_is(type->sizes[d], 1))
            strides[d] = rename_size(renamer, type->strides[d]);
    }
    return type_tensor(renamer->form, type->dtype, type->rank, renamed->sizes, strides);
}

static struct arg *rename_args(struct renamer *renamer, const struct arg *args, size_t count)
{
    struct arg *renamed = arena_copy(renamer->form->arena, args, count * sizeof *args);
    for (struct arg *arg = renamed; arg < renamed + count; arg++) {
        if (arg->kind == ARG_NODE)
            arg->node = renamer->form->nodes[arg->node->index];
        else if (arg->kind == ARG_SIZE)
            *arg = arg_keyword(arg->keyword, arg_size(rename_size(renamer, arg->size)));
        else if (arg->kind == ARG_LIST)
            arg->items = rename_args(renamer, arg->items, arg->count);
        else if (arg->kind == ARG_STRING && g_str_has_prefix(arg->text, generated_message) &&
                 node_calls(renamer->node, "aten._assert_scalar.default"))
            arg->text = generated_message;
    }
    return renamed;
}

static json_t *region_annotations(struct renamer *renamer, const struct node *node)
{
    if (!renamer->last_call || renamer->last_call->region != node->region) {
        json_t *annotations = json_pack("{sO*so*}", "steering", node->steering, "host",
                                        node->left_to_host ? json_true() : NULL);
        renamer->last_annotations = graph_own_annotations(renamer->form, annotations);
    }
    renamer->last_call = node;
    return renamer->last_annotations;
}

static void rename_node(struct renamer *renamer, const struct node *node)
{
    struct graph *form = renamer->form;
    renamer->node = node;
    char name[32];
    g_snprintf(name, sizeof name, "n%u", node->index);

    /* The signature holds the leading inputs. The others keep their places as attributes. */
    enum node_kind kind = node->kind;
    if (node_is_input(node)) {
        bool leading = node->index == 0 || form->nodes[node->index - 1]->kind == NODE_PLACEHOLDER;
        kind = leading ? NODE_PLACEHOLDER : NODE_ATTRIBUTE;
    }
    struct metadata meta = {
        .annotations = kind == NODE_CALL ? region_annotations(renamer, node) : NULL,
    };
    bool is_result = kind == NODE_CALL && renamer->is_output[node->index];
    const struct type *type = (is_result ? rename_output_type : rename_type)(renamer, node->type);
    struct node *copy =
        graph_add(form, kind, name, kind == NODE_CALL ? node->target : NULL, NULL, 0, type, &meta);
    copy->args = rename_args(renamer, node->args, node->arg_count);
    copy->arg_count = node->arg_count;
    copy->alias_of = node->alias_of ? form->nodes[node->alias_of->index] : NULL;
    copy->alias_offset = node->alias_offset;
    copy->frozen = node->frozen;
}

/* Within a sum or a product, the order of two new symbols would depend on their names. */
static void number_bare_symbols(struct renamer *renamer, const struct node *input)
{
    const struct type *type = input->type;
    renamer->node = input;
    if (type->value && type->value->kind == SIZE_SYMBOL)
        rename_symbol(type->value, renamer);
    for (size_t i = 0; i < type->rank; i++) {
        if (type->sizes[i]->kind == SIZE_SYMBOL)
            rename_symbol(type->sizes[i], renamer);
    }
}

char *canonical_form(const struct graph *graph)
{
    AUTO_GRAPH struct graph *form = graph_new();
    form->default_dtype = graph->default_dtype;
    form->int4_block = graph->int4_block;
    struct renamer renamer = {
        .form = form,
        .symbols =
            ARENA_NEW(form->arena, const struct size *, size_pool_symbol_count(graph->sizes)),
        .types = arena_table(form->arena, NULL, NULL),
        .is_output = ARENA_NEW(form->arena, bool, graph->count),
    };
    node_mark_operands(graph_output(graph), renamer.is_output);
    for (size_t i = 0; i < graph->count; i++) {
        if (node_is_input(graph->nodes[i]))
            number_bare_symbols(&renamer, graph->nodes[i]);
    }
    for (size_t i = 0; i < graph->count; i++)
        rename_node(&renamer, graph->nodes[i]);
    return graph_print_with(form, true);
}

static bool is_left_to_host(const struct node *node)
{
    return json_object_get(node->meta.annotations, "host") != NULL;
}

/* Views are never left to the host, and only inference tells which nodes are views. */
static bool find_views(struct graph *graph, struct error *err)
{
    for (size_t i = 0; i < graph->count; i++) {
        if (is_left_to_host(graph->nodes[i]))
            return graph_infer_types(graph, err);
    }
    return true;
}

struct graph *canonical_read(const char *form, size_t size, struct error *err)
{
    AUTO_GRAPH struct graph *graph =
        text_read(form, size, (struct graph_choice){ .rank = ANY_RANK }, NULL, err);
    if (!graph || !graph_verify(graph, err) || !find_views(graph, err))
        return NULL;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        node->steering = json_object_get(node->meta.annotations, "steering");
        node->left_to_host = is_left_to_host(node);
        node->meta = (struct metadata){ .annotations = node->steering, .seq_nr = NO_SEQ_NR };
    }
    graph_number_regions(graph);
    return g_steal_pointer(&graph);
}

void canonical_restore_blame(const struct graph *graph, struct error *err)
{
    const char *rest = NULL;
    guint64 index = graph->count - 1;
    if (g_str_has_prefix(err->message, "node output: ")) {
        rest = strchr(err->message, ':');
    } else if (g_str_has_prefix(err->message, "node n")) {
        char *end;
        index = g_ascii_strtoull(err->message + strlen("node n"), &end, 10);
        rest = end;
    }
    if (!rest || !g_str_has_prefix(rest, ": ") || index >= graph->count)
        return;
    g_autofree char *message = g_strdup(rest + strlen(": "));
    error_set(err, err->code, "%s", message);
    node_blame(graph->nodes[index], err);
}

struct digest graph_hash(const char *form)
{
    return digest_of(form, strlen(form));
}

/* Nodes share annotations and traces, which may be long: each is hashed once. */
static void add_shared(struct hasher *hasher, GHashTable *digests, const json_t *annotations,
                       const char *trace)
{
    const void *key = annotations ? (const void *)annotations : trace;
    struct digest *digest = g_hash_table_lookup(digests, key);
    if (!digest) {
        g_autoptr(GString) text = g_string_new(key ? "=" : "");
        if (annotations)
            literal_write_object(text, annotations, true);
        else if (trace)
            g_string_append(text, trace);
        digest = g_new(struct digest, 1);
        *digest = digest_of(text->str, text->len);
        g_hash_table_insert(digests, (void *)key, digest);
    }
    hasher_add(hasher, digest, sizeof *digest);
}

struct digest metadata_hash(const struct graph *graph, const struct digest *hash)
{
    g_autoptr(GHashTable) digests = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GString) statement = g_string_new(NULL);
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_add(&hasher, hash, sizeof *hash);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        const struct metadata *meta = &node->meta;
        const bool marks[] = { meta->backward, meta->regenerated, meta->no_grad };
        node_write(g_string_truncate(statement, 0), node);
        hasher_add_string(&hasher, statement->str);
        hasher_add(&hasher, &meta->seq_nr, sizeof meta->seq_nr);
        hasher_add(&hasher, marks, sizeof marks);
        add_shared(&hasher, digests, meta->annotations, NULL);
        add_shared(&hasher, digests, NULL, meta->stack_trace);
    }
    return hasher_finish(&hasher);
}
