#include "tests/support/prepared.h"

#include "daemon/graph/canonical.h"
#include "daemon/graph/ir/literal.h"
#include "daemon/graph/write/document.h"
#include "daemon/graph/write/print.h"

static void release_graph(void *graph)
{
    graph_free(graph);
}

static struct graph *prepare(struct sandbox *box, const char *text, Pb__GraphSpec spec,
                             enum graph_purpose purpose, struct error *err)
{
    spec.text = (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
    return sandbox_own(box, graph_prepare(&spec, purpose, err), release_graph);
}

struct graph *sandbox_graph(struct sandbox *box, const char *text, Pb__GraphSpec spec)
{
    struct error err;
    struct graph *graph = prepare(box, text, spec, GRAPH_TO_PRINT, &err);
    if (!graph)
        fail_msg("%s in:\n%.3000s", err.message, text);
    return graph;
}

const char *sandbox_graph_error(struct sandbox *box, const char *text, Pb__GraphSpec spec)
{
    struct error err;
    if (prepare(box, text, spec, GRAPH_TO_COMPILE, &err))
        fail_msg("not refused:\n%.3000s", text);
    return sandbox_printf(box, "%s", err.message);
}

struct hashes sandbox_hashes(struct sandbox *box, const char *text, Pb__GraphSpec spec)
{
    struct error err;
    const struct graph *graph = prepare(box, text, spec, GRAPH_TO_COMPILE, &err);
    assert_ok(graph, err);
    g_autofree char *form = canonical_form(graph);
    struct digest code = graph_hash(form), metadata = metadata_hash(graph, &code);
    struct digest_text code_text = digest_text(&code), metadata_text = digest_text(&metadata);
    return (struct hashes){ sandbox_printf(box, "%s", code_text.text),
                            sandbox_printf(box, "%s", metadata_text.text) };
}

const char *sandbox_printed(struct sandbox *box, const struct graph *graph)
{
    return sandbox_own(box, graph_print(graph), g_free);
}

const char *sandbox_document(struct sandbox *box, const struct graph *graph)
{
    return sandbox_own(box, document_write(graph), g_free);
}

const char *sandbox_annotations(struct sandbox *box, const struct graph *graph)
{
    GString *out = g_string_new(NULL);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind != NODE_CALL)
            continue;
        const char *name = strchr(node->target, '.') + 1;
        g_string_append_printf(out, "%.*s ", (int)strcspn(name, "."), name);
        literal_write_object(out, node->meta.annotations, false);
        g_string_append_c(out, '\n');
    }
    return sandbox_own(box, g_string_free(out, false), g_free);
}

const struct node *only_call(const struct graph *graph, const char *target)
{
    const struct node *found = NULL;
    size_t count = 0;
    for (size_t i = 0; i < graph->count; i++) {
        if (node_calls(graph->nodes[i], target)) {
            found = graph->nodes[i];
            count++;
        }
    }
    if (count != 1)
        fail_msg("%zu calls of %s in:\n%s", count, target, graph_print(graph));
    return found;
}

const char *sandbox_replace(struct sandbox *box, const char *text, const char *from, const char *to)
{
    GString *out = g_string_new(text);
    if (g_string_replace(out, from, to, 0) == 0)
        fail_msg("no \"%s\" in: %s", from, text);
    return sandbox_own(box, g_string_free(out, false), g_free);
}
