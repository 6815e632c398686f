#include "daemon/graph_job/labels.h"

#include "daemon/graph/canonical.h"
#include "daemon/graph/ir/trace.h"
#include "daemon/graph/read/document.h"
#include "daemon/graph/write/print.h"
#include "proto/message.h"
#include "proto/protocol.h"

static Pb__Trace *trace_new(const char *text)
{
    Pb__Trace *trace = message_new(&pb__trace__descriptor);
    trace->text = strdup(text);
    AUTO_TRACE_FRAME struct trace_frame frame = { 0 };
    if (trace_last_frame(text, &frame)) {
        trace->file = TAKE(frame.file);
        trace->code = TAKE(frame.code);
        MESSAGE_SET(trace, line, frame.line);
    }
    return trace;
}

/* Many nodes share a trace or annotations, which are long and are kept once. `indexes` goes by
 * their addresses. */
static uint32_t intern_trace(Pb__Artifact *artifact, GHashTable *indexes, const char *text)
{
    if (!g_hash_table_contains(indexes, text)) {
        g_hash_table_insert(indexes, (char *)text, GSIZE_TO_POINTER(artifact->n_traces));
        MESSAGE_APPEND(artifact, traces, trace_new(text));
    }
    return GPOINTER_TO_SIZE(g_hash_table_lookup(indexes, text));
}

static uint32_t intern_annotations(Pb__Artifact *artifact, GHashTable *indexes, json_t *values)
{
    if (!g_hash_table_contains(indexes, values)) {
        g_hash_table_insert(indexes, values, GSIZE_TO_POINTER(artifact->n_annotations));
        MESSAGE_APPEND(artifact, annotations, json_dumps(values, 0));
    }
    return GPOINTER_TO_SIZE(g_hash_table_lookup(indexes, values));
}

static Pb__Origin *origin_new(const struct node *node)
{
    Pb__Origin *origin = message_new(&pb__origin__descriptor);
    origin->name = strdup(node->name);
    origin->op = strdup(node_kind_name(node->kind));
    origin->target = strdup(node->target);
    GString *statement = g_string_new(NULL);
    node_write(statement, node);
    origin->statement = g_string_free(statement, false);
    if (node->meta.seq_nr != NO_SEQ_NR)
        MESSAGE_SET(origin, seq_nr, node->meta.seq_nr);
    if (node->meta.backward)
        MESSAGE_SET(origin, backward, true);
    return origin;
}

Pb__Artifact *graph_labels(const struct graph *graph, const char *form)
{
    struct digest code = graph_hash(form), metadata = metadata_hash(graph, &code);
    Pb__Artifact *artifact = message_new(&pb__artifact__descriptor);
    artifact->version = ARTIFACT_VERSION;
    artifact->graph_hash = strdup(digest_text(&code).text);
    artifact->metadata_hash = strdup(digest_text(&metadata).text);
    artifact->call_spec = g_strdup(graph->call_spec);

    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        Pb__Origin *origin = origin_new(node);
        if (node->meta.annotations)
            MESSAGE_SET(origin, annotations,
                        intern_annotations(artifact, indexes, node->meta.annotations));
        if (node->meta.stack_trace)
            MESSAGE_SET(origin, trace, intern_trace(artifact, indexes, node->meta.stack_trace));
        MESSAGE_APPEND(artifact, nodes, origin);
    }
    return artifact;
}
