#include "daemon/graph/read/comment.h"

#include <string.h>

#include "daemon/graph/ir/literal.h"
#include "daemon/graph/ir/trace.h"

/* print_readable() keeps this many characters of a longer value, and adds three dots. */
enum {
    KEPT_CHARACTERS = 40
};

static const char annotation_mark[] = "Annotation: ";
static const char seq_nr_mark[] = "seq_nr: ";
static const char regenerated_mark[] = "Regenerated view: ";
static const char no_grad_mark[] = "Without gradient: ";
static const char backward_mark[] = "Backward of forward node: ";
static const char file_mark[] = "File: ";
static const char code_mark[] = ", code:";
static const char no_trace_mark[] = "No stacktrace found for following nodes";

static const char *find_before(const char *text, const char *end, const char *mark)
{
    return memmem(text, end - text, mark, strlen(mark));
}

/* The end of any object's repr(), such as <Color.RED: 1>, within a dictionary. */
static const char *end_of_repr(const char *text)
{
    size_t depth = 0;
    for (char quote = 0; *text; text++) {
        if (quote && *text == '\\' && text[1])
            text++;
        else if (quote)
            quote = *text == quote ? 0 : quote;
        else if (*text == '\'' || *text == '"')
            quote = *text;
        else if (strchr("([{<", *text))
            depth++;
        else if (depth == 0 && strchr(",:}", *text))
            break;
        else if (depth > 0 && strchr(")]}>", *text))
            depth--;
    }
    return text;
}

/* What is no literal is kept as its text. Null if the text is empty. */
static json_t *read_value(struct arena *scratch, const char **cursor)
{
    const char *start = python_skip_spaces(*cursor);
    const struct expr *expr = expr_parse(scratch, cursor, NULL);
    json_t *value = expr && strchr(",:}", **cursor) ? literal_to_json(expr) : NULL;
    if (value)
        return value;
    *cursor = end_of_repr(start);
    return *cursor > start ? json_stringn(start, *cursor - start) : NULL;
}

static bool was_cut_short(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && g_str_has_suffix(text, "...") &&
           g_utf8_strlen(text, -1) == KEPT_CHARACTERS + (glong)strlen("...");
}

static bool read_annotation(struct arena *scratch, const char **cursor,
                            const struct steering *steering, json_t *annotations, struct error *err)
{
    json_auto_t *key = read_value(scratch, cursor);
    if (!key || **cursor != ':')
        return error_set(err, ERR_INPUT, "expected an annotation's key and ':'");
    g_autoptr(GString) name = g_string_new(json_string_value(key));
    if (!json_is_string(key))
        literal_write_json(name, key, false);

    const char *start = *cursor = python_skip_spaces(*cursor + 1);
    json_auto_t *value = read_value(scratch, cursor);
    if (!value || (**cursor != ',' && **cursor != '}'))
        return error_set(err, ERR_INPUT, "expected an annotation's value, then ',' or '}'");
    if (steering && was_cut_short(value) && steering_has_key(steering, name->str)) {
        *cursor = start;
        return error_set(err, ERR_INPUT,
                         "the value of '%s' steers compilation, but PyTorch's printer cut it short "
                         "at %d characters; shorten it, or send the graph as a JSON document",
                         name->str, KEPT_CHARACTERS);
    }
    json_object_set(annotations, name->str, value);
    return true;
}

/* Leaves the cursor at the closing brace. */
static bool read_annotations(struct comment_reader *reader, const char **cursor, struct error *err)
{
    const char *start = *cursor;
    if (*start != '{')
        return error_set(err, ERR_INPUT, "expected '{' after \"Annotation:\"");
    if (reader->text && strncmp(start, reader->text, reader->length + 1) == 0) {
        *cursor += reader->length;
        return true;
    }

    AUTO_ARENA struct arena *scratch = arena_new();
    json_auto_t *annotations = json_object();
    while (**cursor != '}') {
        *cursor = python_skip_spaces(*cursor + 1);
        if (**cursor != '}' &&
            !read_annotation(scratch, cursor, reader->steering, annotations, err))
            return false;
    }
    reader->annotations = graph_own_annotations(reader->graph, json_incref(annotations));
    reader->text = start;
    reader->length = *cursor - start;
    return true;
}

/* From "PATH:LINE in FUNCTION, code: CODE". */
static const char *read_frame(struct graph *graph, const char *text)
{
    const char *code = strstr(text, code_mark);
    for (const char *colon = text; code && (colon = memchr(colon, ':', code - colon)); colon++) {
        int digits = strspn(colon + 1, G_CSET_DIGITS);
        const char *in = colon + 1 + digits;
        if (digits == 0 || strncmp(in, " in ", strlen(" in ")) != 0)
            continue;
        g_autofree char *trace = g_strdup_printf(
            "  File \"%.*s\", line %.*s,%.*s\n    %s\n", (int)(colon - text), text, digits,
            colon + 1, (int)(code - in), in, python_skip_spaces(code + strlen(code_mark)));
        return graph_intern(graph, trace);
    }
    return NULL;
}

/* Where the frame starts. Marks after that would be the user's own code. */
static const char *end_of_marks(const char *text)
{
    const char *file = strstr(text, file_mark);
    return file ? file : text + strlen(text);
}

bool comment_read(struct comment_reader *reader, const char **cursor, struct metadata *meta,
                  struct error *err)
{
    const char *text = *cursor, *end = end_of_marks(text);
    const char *annotation = find_before(text, end, annotation_mark);
    if (!annotation && !*end && !strstr(text, no_trace_mark))
        return true;

    const char *seq_nr = find_before(text, annotation ? annotation : end, seq_nr_mark);
    *meta = (struct metadata){
        .seq_nr = seq_nr ? g_ascii_strtoll(seq_nr + strlen(seq_nr_mark), NULL, 10) : NO_SEQ_NR,
    };
    if (annotation) {
        *cursor = annotation + strlen(annotation_mark);
        if (!read_annotations(reader, cursor, err))
            return false;
        meta->annotations = reader->annotations;
        text = *cursor;
        end = end_of_marks(text);
    }
    meta->regenerated = find_before(text, end, regenerated_mark) != NULL;
    meta->no_grad = find_before(text, end, no_grad_mark) != NULL;
    meta->backward = find_before(text, end, backward_mark) != NULL;
    meta->stack_trace = *end ? read_frame(reader->graph, end + strlen(file_mark)) : NULL;
    return true;
}

void comment_write(GString *out, const struct metadata *meta, bool sort_keys)
{
    g_string_append(out, "# ");
    if (meta->annotations) {
        g_string_append(out, annotation_mark);
        literal_write_object(out, meta->annotations, sort_keys);
        g_string_append_c(out, ' ');
    }
    g_string_append(out, meta->regenerated ? regenerated_mark : "");
    g_string_append(out, meta->no_grad ? no_grad_mark : "");
    g_string_append(out, meta->backward ? backward_mark : "");
    AUTO_TRACE_FRAME struct trace_frame frame = { 0 };
    if (trace_last_frame(meta->stack_trace, &frame))
        g_string_append_printf(out, "%s%s:%u in %s%s %s", file_mark, frame.file, frame.line,
                               frame.function, code_mark, frame.code);
    else
        g_string_append(out, no_trace_mark);
}
