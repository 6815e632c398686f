#include "daemon/graph/read/text_reader.h"

#include <stdarg.h>
#include <string.h>

#include "daemon/graph/read/wrappers.h"

enum {
    MAX_REPEATED_BYTES = 64 << 20
};

/* The inputs are those of the signature, unless a pytree prologue unpacks others from them. */
struct prologue {
    GPtrArray *names;  /* of struct expr; null once the inputs are bound */
    GHashTable *types; /* name -> struct expr */

    /* For a nested graph. */
    const char *call;
    const struct arg *args;
    size_t arg_count;
};

bool frame_blame(const struct frame *frame, const char *at)
{
    return listing_blame(frame->reader->listing, at, frame->reader->err);
}

bool frame_error(const struct frame *frame, const char *at, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    error_set(frame->reader->err, ERR_INPUT, "%s", message);
    return frame_blame(frame, at);
}

bool frame_repeat(struct frame *frame, const char *at, size_t bytes)
{
    frame->reader->repeated_bytes += bytes;
    if (frame->depth <= MAX_INLINE_DEPTH && frame->reader->repeated_bytes <= MAX_REPEATED_BYTES)
        return true;
    error_set(frame->reader->err, ERR_LIMIT,
              "nested graphs and named lists go over %d deep, or expand to over %d MB",
              MAX_INLINE_DEPTH, MAX_REPEATED_BYTES >> 20);
    return frame_blame(frame, at);
}

static void note_pick(struct frame *frame, const char *statement)
{
    const char *name = *statement == '#' ? NULL : strstr(statement, " = ");
    size_t length = name ? python_name_length(name += strlen(" = ")) : 0;
    if (length == 0 || name[length] != '[')
        return;
    char *key = arena_strndup(frame->reader->scratch, name, length);
    guint64 index = g_ascii_strtoull(name + length + 1, NULL, 10);
    if (index < GRAPH_MAX_NODES && index >= frame_picked_count(frame, key))
        g_hash_table_insert(frame->picked, key, GSIZE_TO_POINTER(index + 1));
}

size_t frame_picked_count(struct frame *frame, const char *name)
{
    if (!frame->picked) {
        frame->picked = arena_table(frame->reader->scratch, g_str_hash, g_str_equal);
        for (size_t i = 0; i < frame->statements->len; i++)
            note_pick(frame, frame->statements->pdata[i]);
    }
    return GPOINTER_TO_SIZE(g_hash_table_lookup(frame->picked, name));
}

static struct expr *parse(struct frame *frame, const char **at)
{
    struct expr *expr = expr_parse(frame->reader->scratch, at, frame->reader->err);
    if (!expr)
        frame_blame(frame, *at);
    return expr;
}

static bool accept(const char **at, char mark)
{
    bool found = **at == mark;
    if (found)
        *at = python_skip_spaces(*at + 1);
    return found;
}

static void locate(struct frame *frame, const char *at)
{
    listing_locate(frame->reader->listing, at, &frame->meta.line, &frame->meta.column);
}

static void bind(struct frame *frame, const char *name, struct arg value)
{
    value.keyword = NULL;
    g_hash_table_insert(frame->values, (char *)name,
                        arena_copy(frame->reader->scratch, &value, sizeof value));
}

static bool add_placeholder(struct frame *frame, const struct expr *name, const struct expr *hint)
{
    const struct type *type;
    if (name->kind != EXPR_NAME || g_hash_table_contains(frame->values, name->text))
        return frame_error(frame, name->start, "expected the name of another input");
    if (!frame_read_type(frame, hint, true, &type))
        return false;
    struct metadata meta = { .seq_nr = NO_SEQ_NR };
    listing_locate(frame->reader->listing, name->start, &meta.line, &meta.column);
    bind(frame, name->text,
         arg_node(graph_add(frame->reader->graph, NODE_PLACEHOLDER, name->text, NULL, NULL, 0, type,
                            &meta)));
    return graph_check_count(frame->reader->graph, frame->reader->err);
}

static bool bind_inputs(struct frame *frame, struct prologue *prologue)
{
    const GPtrArray *names = g_steal_pointer(&prologue->names);
    if (names && prologue->call && names->len != prologue->arg_count)
        return frame_error(frame, prologue->call, "the nested graph takes %u arguments, not %zu",
                           names->len, prologue->arg_count);
    for (size_t i = 0; names && i < names->len; i++) {
        const struct expr *name = names->pdata[i];
        const char *text = name->text ? name->text : "";
        if (prologue->call)
            bind(frame, text, prologue->args[i]);
        else if (!add_placeholder(frame, name, g_hash_table_lookup(prologue->types, text)))
            return false;
    }
    return true;
}

static bool read_signature(struct frame *frame, struct prologue *prologue, const char *at)
{
    at = python_skip_spaces(strchr(at, '(') + 1);
    while (!accept(&at, ')')) {
        struct expr *name = parse(frame, &at), *type = NULL;
        if (!name || (accept(&at, ':') && !(type = parse(frame, &at))) ||
            (accept(&at, '=') && !parse(frame, &at)))
            return false;
        if (name->kind != EXPR_NAME || (*at != ')' && !accept(&at, ',')))
            return frame_error(frame, name->kind == EXPR_NAME ? at : name->start,
                               "expected an input's name and type, then ',' or ')'");
        if (strcmp(name->text, "self") != 0)
            g_ptr_array_add(prologue->names, name);
        g_hash_table_insert(prologue->types, (char *)name->text, type);
    }
    return true;
}

static bool read_return(struct frame *frame, const char *at)
{
    locate(frame, at);
    at += strlen("return");
    struct expr *expr = expr_parse_tuple(frame->reader->scratch, &at, frame->reader->err);
    if (!expr)
        return frame_blame(frame, at);
    if (*at)
        return frame_error(frame, at, "unexpected text after the outputs");
    if (expr_is(expr, EXPR_CALL, "pytree.tree_unflatten") && expr->count > 0)
        expr = expr->items[0];
    return frame_read_arg(frame, expr, &frame->result);
}

/* assume_alias(input, earlier_input, offset), which only graph_print() writes. */
static bool read_alias(struct frame *frame, const struct expr *call)
{
    struct arg args[3];
    for (size_t i = 0; i < 3 && call->count == 3; i++) {
        if (!frame_read_arg(frame, call->items[i], &args[i]))
            return false;
    }
    if (call->count != 3 || args[0].kind != ARG_NODE || args[1].kind != ARG_NODE ||
        args[2].kind != ARG_INT)
        return frame_error(frame, call->start, "expected two inputs and an offset");
    args[0].node->alias_of = args[1].node;
    args[0].node->alias_offset = args[2].integer;
    return true;
}

/* assume_frozen(input, ...) */
static bool read_frozen(struct frame *frame, const struct expr *call)
{
    for (size_t i = 0; i < call->count; i++) {
        struct arg input;
        if (!frame_read_arg(frame, call->items[i], &input))
            return false;
        if (input.kind != ARG_NODE)
            return frame_error(frame, call->items[i]->start, "expected an input");
        input.node->frozen = true;
    }
    return true;
}

static bool read_int4_block(struct frame *frame, const struct expr *call)
{
    bool is_number = call->count == 1 && call->items[0]->kind == EXPR_INT;
    return graph_set_int4_block(frame->reader->graph, is_number ? call->items[0]->integer : 0,
                                frame->reader->err) ||
           frame_blame(frame, call->start);
}

/* Which only graph_print() writes too. It holds for the whole graph. */
static bool read_default_dtype(struct frame *frame, const struct expr *call)
{
    struct arg dtype = arg_none();
    if (call->count == 1 && !frame_read_arg(frame, call->items[0], &dtype))
        return false;
    const char *name = dtype.kind == ARG_DTYPE ? dtype_def(dtype.dtype)->torch_name : NULL;
    return graph_set_default_dtype(frame->reader->graph, name, frame->reader->err) ||
           frame_blame(frame, call->start);
}

static bool read_unpacking(struct frame *frame, struct prologue *prologue, const struct expr *names,
                           const char **at)
{
    const struct expr *call = accept(at, '=') ? parse(frame, at) : names;
    if (!call)
        return false;
    if (!prologue->names || !expr_is(call, EXPR_CALL, "fx_pytree.tree_flatten_spec"))
        return frame_error(frame, names->start, "only the pytree prologue may unpack values");
    g_ptr_array_set_size(prologue->names, 0);
    for (size_t i = 0; i < names->count; i++)
        g_ptr_array_add(prologue->names, names->items[i]);
    return true;
}

/* Passes over `a = b = None`, which frees values in Python. */
static bool skip_deletion(const char **at)
{
    const char *next = *at;
    for (;;) {
        size_t length = python_name_length(next);
        bool none = length == strlen("None") && strncmp(next, "None", length) == 0;
        next = python_skip_spaces(next + length);
        if (none && (!*next || *next == ';')) {
            *at = next;
            return true;
        }
        if (length == 0 || !accept(&next, '='))
            return false;
    }
}

static bool read_assignment(struct frame *frame, struct prologue *prologue, const char **at)
{
    const struct expr *left = expr_parse_tuple(frame->reader->scratch, at, frame->reader->err);
    if (!left)
        return frame_blame(frame, *at);
    if (left->kind == EXPR_TUPLE)
        return read_unpacking(frame, prologue, left, at);
    if (expr_is(left, EXPR_CALL, "assume_alias"))
        return bind_inputs(frame, prologue) && read_alias(frame, left);
    if (expr_is(left, EXPR_CALL, "assume_frozen"))
        return bind_inputs(frame, prologue) && read_frozen(frame, left);
    if (expr_is(left, EXPR_CALL, "torch.set_default_dtype"))
        return read_default_dtype(frame, left);
    if (expr_is(left, EXPR_CALL, "assume_int4_block"))
        return read_int4_block(frame, left);

    struct expr *type = NULL;
    if (left->kind == EXPR_NAME && accept(at, ':') && !(type = parse(frame, at)))
        return false;
    if (type && **at != '=' && prologue->names) {
        g_hash_table_insert(prologue->types, (char *)left->text, type);
        return true;
    }
    if (left->kind != EXPR_NAME || !accept(at, '='))
        return frame_error(
            frame, left->kind == EXPR_NAME ? *at : left->start,
            "expected a statement such as y: \"f32[2]\" = torch.ops.aten.sin.default(x)");

    const struct expr *right = parse(frame, at);
    struct arg value;
    locate(frame, left->start);
    if (!right || !bind_inputs(frame, prologue) ||
        !frame_read_value(frame, left->text, type, right, &value))
        return false;
    bind(frame, left->text, value);
    return true;
}

static bool read_comment(struct frame *frame, const char *at)
{
    struct text_reader *reader = frame->reader;
    if (!comment_read(&reader->comments, &at, &frame->meta, reader->err))
        return frame_blame(frame, at);
    if (frame->depth > 0)
        frame->meta.annotations =
            wrapper_annotations(reader->graph, frame->meta.annotations, frame->scope,
                                g_hash_table_lookup(reader->first_scopes, frame->source));
    frame->meta.no_grad |= frame->no_grad;
    return true;
}

static bool read_statement(struct frame *frame, struct prologue *prologue, const char *at)
{
    if (*at == '#')
        return read_comment(frame, at);
    while (*at) {
        if (!skip_deletion(&at) && !read_assignment(frame, prologue, &at))
            return false;
        if (*at && !accept(&at, ';'))
            return frame_error(frame, at, "unexpected text after the statement");
    }
    return true;
}

static bool read_frame(struct frame *frame, struct prologue *prologue)
{
    struct text_reader *reader = frame->reader;
    const GPtrArray *statements = listing_statements(reader->listing, frame->source, reader->err);
    AUTO_ARENA struct arena *tables = arena_new();
    frame->values = arena_table(tables, g_str_hash, g_str_equal);
    prologue->types = arena_table(tables, g_str_hash, g_str_equal);
    prologue->names = arena_list(tables);
    if (!(frame->statements = statements))
        return false;

    for (size_t i = 0; prologue->call && i < statements->len; i++) {
        if (!frame_repeat(frame, prologue->call, strlen(statements->pdata[i])))
            return false;
    }
    if (!read_signature(frame, prologue, statements->pdata[0]))
        return false;
    for (size_t i = 1; i + 1 < statements->len; i++) {
        if (!read_statement(frame, prologue, statements->pdata[i]))
            return false;
    }
    return bind_inputs(frame, prologue) &&
           read_return(frame, statements->pdata[statements->len - 1]);
}

bool frame_inline(struct frame *caller, const char *at, const char *name, const struct arg *args,
                  size_t count, struct arg *result)
{
    g_autofree char *path = g_strconcat(caller->path, name, ".", NULL);
    struct frame frame = {
        .reader = caller->reader,
        .source = listing_nested(caller->source, name),
        .path = path,
        .depth = caller->depth + 1,
        .scope = caller->meta.annotations,
        .no_grad = caller->meta.no_grad,
        .meta = caller->meta,
    };
    if (!g_hash_table_contains(caller->reader->first_scopes, frame.source))
        g_hash_table_insert(caller->reader->first_scopes, frame.source, frame.scope);
    struct prologue prologue = { .call = at, .args = args, .arg_count = count };
    bool done = read_frame(&frame, &prologue);
    *result = frame.result;
    return done;
}

static void flatten(GArray *outputs, const struct arg *arg)
{
    if (arg->kind != ARG_LIST)
        g_array_append_val(outputs, *arg);
    for (size_t i = 0; arg->kind == ARG_LIST && i < arg->count; i++)
        flatten(outputs, &arg->items[i]);
}

struct graph *text_read(const char *text, size_t size, struct graph_choice choice,
                        const struct steering *steering, struct error *err)
{
    AUTO_ARENA struct arena *scratch = arena_new();
    struct listing *listing = listing_new(scratch, text, size, err);
    struct listed_graph *source = listing ? listing_pick(listing, choice, err) : NULL;
    if (!source)
        return NULL;

    AUTO_GRAPH struct graph *graph = graph_new();
    struct text_reader reader = { .graph = graph,
                                  .listing = listing,
                                  .types = type_reader_new(graph),
                                  .comments = { .graph = graph, .steering = steering },
                                  .scratch = scratch,
                                  .first_scopes = arena_table(scratch, NULL, NULL),
                                  .err = err };
    struct frame frame = {
        .reader = &reader, .source = source, .path = "", .meta.seq_nr = NO_SEQ_NR
    };
    if (!read_frame(&frame, &(struct prologue){ 0 }))
        return NULL;

    g_autoptr(GArray) outputs = g_array_new(false, false, sizeof(struct arg));
    flatten(outputs, &frame.result);
    struct metadata meta = { .seq_nr = NO_SEQ_NR,
                             .line = frame.meta.line,
                             .column = frame.meta.column };
    graph_add(graph, NODE_OUTPUT, "output", NULL, (struct arg *)outputs->data, outputs->len, NULL,
              &meta);
    return g_steal_pointer(&graph);
}
