#include "daemon/graph_job/labels.h"

#include "daemon/graph/canonical.h"
#include "daemon/graph/format/document.h"
#include "daemon/graph/format/print.h"
#include "daemon/graph/ir/trace.h"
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

/* Many nodes share a trace, and traces are long. */
static uint32_t intern_trace(Pb__Artifact *artifact, GHashTable *traces, const char *text)
{
    void *index;
    if (!g_hash_table_lookup_extended(traces, text, NULL, &index)) {
        index = GSIZE_TO_POINTER(artifact->n_traces);
        g_hash_table_insert(traces, (char *)text, index);
        MESSAGE_APPEND(artifact, traces, trace_new(text));
    }
    return GPOINTER_TO_SIZE(index);
}

static Pb__Origin *origin_new(const struct graph *graph, const struct node *node)
{
    Pb__Origin *origin = message_new(&pb__origin__descriptor);
    origin->name = strdup(node->name);
    origin->op = strdup(node_kind_name(node->kind));
    origin->target = strdup(node->target ? node->target : node->name);
    origin->statement = node_print(graph, node);
    if (node->meta.annotations)
        origin->annotations = json_dumps(node->meta.annotations, 0);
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

    g_autoptr(GHashTable) traces = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        Pb__Origin *origin = origin_new(graph, node);
        if (node->meta.stack_trace)
            MESSAGE_SET(origin, trace, intern_trace(artifact, traces, node->meta.stack_trace));
        MESSAGE_APPEND(artifact, nodes, origin);
    }
    return artifact;
}
