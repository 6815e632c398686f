#include "daemon/graph/cpu/writer.h"

#include <stdarg.h>

enum {
    SCRATCH_ALIGNMENT = 64
};

struct writer writer_new(const struct body *body)
{
    struct arena *arena = body->arena;
    struct kernel_code *code = ARENA_NEW(arena, struct kernel_code, 1);
    *code = (struct kernel_code){
        .reads = arena_list(arena),
        .writes = arena_list(arena),
        .scalars = arena_array(arena, sizeof(struct kernel_scalar)),
        .lines = arena_array(arena, sizeof(struct kernel_line)),
        .faults = arena_list(arena),
        .grain = size_constant(body->sizes, 1),
        .scratch = size_constant(body->sizes, 0),
    };
    return (struct writer){
        .arena = arena,
        .code = code,
        .text = g_string_new(NULL),
        .pointers = arena_list(arena),
        .scratch = arena_list(arena),
        .names = ARENA_NEW(arena, const char *, body->exprs->len),
        .stashes = ARENA_NEW(arena, const char *, body->exprs->len),
    };
}

const char *format(struct writer *writer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return arena_own(writer->arena, text, g_free);
}

void write_line(struct writer *writer, const struct expr *expr, const char *format, ...)
{
    struct kernel_line line = { writer->code->line_count++, expr };
    if (expr)
        g_array_append_val(writer->code->lines, line);
    for (size_t i = 0; i <= writer->depth; i++)
        g_string_append(writer->text, "    ");

    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(writer->text, format, arguments);
    va_end(arguments);
    g_string_append_c(writer->text, '\n');
}

void open_block(struct writer *writer, const char *header)
{
    write_line(writer, NULL, "%s {", header);
    writer->depth++;
}

void close_block(struct writer *writer)
{
    writer->depth--;
    write_line(writer, NULL, "}");
}

const char *new_name(struct writer *writer, const char *stem)
{
    return format(writer, "%s_%zu", stem, writer->name_count++);
}

const char *element_name(struct writer *writer, enum dtype element, bool vector)
{
    const char *name = dtype_def(element)->name;
    return vector ? format(writer, "%sx%zu", name, writer->nest->lanes) : name;
}

const char *type_name(struct writer *writer, enum dtype type, bool vector)
{
    return element_name(writer, type == DTYPE_BOOL ? DTYPE_I32 : type, vector);
}

static const char *scalar_name(struct writer *writer, struct kernel_scalar scalar)
{
    GArray *scalars = writer->code->scalars;
    size_t i = 0;
    for (; i < scalars->len; i++) {
        const struct kernel_scalar *known = &g_array_index(scalars, struct kernel_scalar, i);
        if (known->size == scalar.size && known->number == scalar.number)
            break;
    }
    if (i == scalars->len)
        g_array_append_val(scalars, scalar);
    return format(writer, "n%zu", i);
}

const char *literal_code(struct writer *writer, const struct size *size)
{
    if (size_is_constant(size) && size->value != INT64_MIN)
        return format(writer, "%" G_GINT64_FORMAT, size->value);
    return scalar_name(writer, (struct kernel_scalar){ .size = size });
}

/* Equal constants do not share a scalar, since in another layer they may differ. */
const char *passed_code(struct writer *writer, const struct size *size)
{
    if (!size_is_constant(size))
        return literal_code(writer, size);
    struct kernel_scalar scalar = { .size = size };
    g_array_append_val(writer->code->scalars, scalar);
    return format(writer, "n%u", writer->code->scalars->len - 1);
}

const char *size_code(struct writer *writer, const struct size *size)
{
    bool is_trivial = size_is(size, 0) || size_is(size, 1);
    return writer->passes_constants && !is_trivial ? passed_code(writer, size)
                                                   : literal_code(writer, size);
}

const char *number_code(struct writer *writer, const struct prim *number)
{
    return format(writer, "as_f64(%s)",
                  scalar_name(writer, (struct kernel_scalar){ .number = number }));
}

const struct pointer *pointer_for(struct writer *writer, const struct expr *access)
{
    bool written = expr_is_statement(access);
    for (size_t i = 0; i < writer->pointers->len; i++) {
        const struct pointer *pointer = writer->pointers->pdata[i];
        if (pointer->memory == access->prim && pointer->element == access->element &&
            pointer->written == written)
            return pointer;
    }
    GPtrArray *buffers = written ? writer->code->writes : writer->code->reads;
    struct pointer *pointer = ARENA_NEW(writer->arena, struct pointer, 1);
    *pointer =
        (struct pointer){ .memory = access->prim,
                          .element = access->element,
                          .shift = access->index->offset,
                          .name = format(writer, "%s%u", written ? "out" : "in", buffers->len),
                          .written = written };
    g_ptr_array_add(buffers, (gpointer)access->prim);
    g_ptr_array_add(writer->pointers, pointer);
    return pointer;
}

const char *reserve_scratch(struct writer *writer, const char *stem, const char *type,
                            const struct size *bytes)
{
    const char *name = new_name(writer, stem);
    const struct size *used = writer->code->scratch;
    g_ptr_array_add(writer->scratch,
                    (gpointer)format(writer, "%s *const %s = (%s *)((char *)scratch + %s);", type,
                                     name, type, size_code(writer, used)));
    const struct size *lines = size_ceildiv(bytes, size_constant(bytes->pool, SCRATCH_ALIGNMENT));
    writer->code->scratch = size_add(used, size_mul_int(lines, SCRATCH_ALIGNMENT));
    return name;
}

static void declare_pointers(struct writer *writer, bool written, size_t slot)
{
    for (size_t i = 0; i < writer->pointers->len; i++) {
        const struct pointer *pointer = writer->pointers->pdata[i];
        if (pointer->written != written)
            continue;
        const char *type = format(writer, "%s%s", written ? "" : "const ",
                                  element_name(writer, pointer->element, false));
        if (size_is(pointer->shift, 0)) {
            write_line(writer, NULL, "%s *const %s = data[%zu];", type, pointer->name, slot++);
            continue;
        }
        write_line(writer, NULL, "%s *const %s = (%s *)data[%zu] + scalars[%u];", type,
                   pointer->name, type, slot++, writer->code->scalars->len);
        struct kernel_scalar shift = { .size = pointer->shift };
        g_array_append_val(writer->code->scalars, shift);
    }
}

const struct kernel_code *writer_finish(struct writer *writer)
{
    struct kernel_code *code = writer->code;
    g_autoptr(GString) statements = g_steal_pointer(&writer->text);
    size_t statement_count = code->line_count;
    size_t scalar_count = code->scalars->len;

    writer->text = g_string_new(NULL);
    declare_pointers(writer, false, 0);
    declare_pointers(writer, true, code->reads->len);
    for (size_t i = 0; i < scalar_count; i++)
        write_line(writer, NULL, "const i64 n%zu = scalars[%zu];", i, i);
    for (size_t i = 0; i < writer->scratch->len; i++)
        write_line(writer, NULL, "%s", (const char *)writer->scratch->pdata[i]);

    for (size_t i = 0; i < code->lines->len; i++)
        g_array_index(code->lines, struct kernel_line, i).line +=
            code->line_count - statement_count;
    g_string_append(writer->text, statements->str);
    code->text = arena_own(writer->arena, g_string_free(writer->text, false), g_free);
    return code;
}
