/* The annotations and stack traces of an exported program's nodes. */
#include "daemon/graph/read/exported_reader.h"

#include <string.h>

#include "daemon/graph/read/wrappers.h"
#include "proto/document.h"
#include "shared/scope.h"

typedef const void *label_reader(struct exported_reader *reader, const char *text);

static const void *read_trace(struct exported_reader *reader, const char *text)
{
    return graph_intern(reader->graph, text);
}

/* The stack is "KEY,PATH,CLASS;KEY,PATH,CLASS", where a key or path may hold "slice(1, 2, None)".
 */
static const void *read_module(struct exported_reader *reader, const char *stack)
{
    const char *last = strrchr(stack, ';'), *start = last ? last + 1 : stack;
    for (int depth = 0; *start && (*start != ',' || depth > 0); start++)
        depth += (*start == '(' || *start == '[') - (*start == ')' || *start == ']');
    const char *end = strrchr(start, ',');
    if (!end || end == start || g_str_has_prefix(start + 1, "_empty_nn_module_stack"))
        return "";
    g_autofree char *path = g_strndup(start + 1, end - start - 1);
    return graph_intern(reader->graph, path);
}

static gboolean write_nonfinite(const GMatchInfo *match, GString *out, void *unused)
{
    (void)unused;
    g_autofree char *word = g_match_info_fetch(match, 0);
    if (*word == '"')
        g_string_append(out, word);
    else
        g_string_append_printf(out, "{\"float\": \"%s\"}",
                               nonfinite_name(g_ascii_strtod(word, NULL)));
    return false;
}

/* Python writes words for NaN and the infinities, which are not JSON. */
static const void *read_custom(struct exported_reader *reader, const char *text)
{
    json_error_t fault;
    json_t *custom = json_loads(text, 0, &fault);
    if (!custom) {
        g_autoptr(GRegex) words =
            g_regex_new("\"(?:[^\"\\\\]|\\\\.)*+\"?|-?Infinity|NaN", 0, 0, NULL);
        g_autofree char *strict =
            g_regex_replace_eval(words, text, -1, 0, 0, write_nonfinite, NULL, NULL);
        custom = strict ? json_loads(strict, 0, &fault) : NULL;
    }
    if (!json_is_object(custom)) {
        error_set(reader->err, ERR_INPUT, "its annotations cannot be read: %s",
                  custom ? "expected an object" : fault.text);
        json_decref(custom);
        return NULL;
    }
    custom = graph_own_annotations(reader->graph, custom);
    return custom ? custom : json_null();
}

/* Leaves `*label` as it is if the member is absent. */
static bool read_once(struct exported_reader *reader, GHashTable *known, struct json_slice text,
                      label_reader *read, const void **label)
{
    if (!text.start || (*label = json_slice_lookup(known, text)))
        return true;
    json_auto_t *string = json_slice_load(text, reader->err);
    if (string && !json_is_string(string))
        return error_set(reader->err, ERR_INPUT, "its metadata must be strings");
    if (!string || !(*label = read(reader, json_string_value(string))))
        return false;
    json_slice_insert(known, text, *label);
    return true;
}

static const struct exported_labels *combine(struct exported_frame *frame, json_t *own,
                                             const char *module)
{
    struct exported_reader *reader = frame->reader;
    char key[80];
    g_snprintf(key, sizeof key, "%p %p %p %p", (void *)own, (const void *)module,
               (void *)frame->scope, (void *)frame->first_scope);
    struct exported_labels *labels = g_hash_table_lookup(reader->annotations, key);
    if (labels)
        return labels;

    labels = ARENA_NEW(reader->scratch, struct exported_labels, 1);
    labels->module = module;
    labels->custom = wrapper_annotations(reader->graph, own, frame->scope, frame->first_scope);
    labels->meta.annotations = labels->custom;
    if (*module && !json_object_get(labels->custom, "module_fqn")) {
        json_t *all = labels->custom ? json_copy(labels->custom) : json_object();
        json_object_set_new(all, "module_fqn", json_string(module));
        labels->meta.annotations = graph_own_annotations(reader->graph, all);
    }
    g_hash_table_insert(reader->annotations, arena_printf(reader->scratch, "%s", key), labels);
    return labels;
}

bool exported_read_labels(struct exported_frame *frame, struct json_slice metadata,
                          struct exported_labels *labels)
{
    static const char *const keys[] = { "stack_trace", "nn_module_stack", "custom", NULL };
    struct exported_reader *reader = frame->reader;
    struct json_slice texts[COUNT_OF(keys)];
    const void *trace = NULL, *module = "", *custom = NULL;
    if (!json_slice_pick(metadata, keys, texts, reader->err) ||
        !read_once(reader, reader->traces, texts[0], read_trace, &trace) ||
        !read_once(reader, reader->modules, texts[1], read_module, &module) ||
        !read_once(reader, reader->customs, texts[2], read_custom, &custom))
        return false;
    *labels = *combine(frame, (json_t *)custom, frame->module ? frame->module : module);
    labels->meta.stack_trace = trace;
    labels->meta.seq_nr = NO_SEQ_NR;
    labels->meta.no_grad = frame->no_grad;
    return true;
}
