#include "daemon/graph_job/graph_job.h"

#include "daemon/graph/canonical.h"
#include "daemon/graph/compile.h"
#include "daemon/graph/ir/regions.h"
#include "daemon/graph/read/read.h"
#include "daemon/graph/write/document.h"
#include "daemon/graph/write/print.h"
#include "daemon/graph_job/labels.h"
#include "proto/message.h"
#include "proto/protocol.h"

_Static_assert(sizeof UNLABELLED_HASH == sizeof(struct digest_text), "one replaces the other");
_Static_assert((int)GRAPH_MAX_RANK == PLAN_MAX_RANK, "a plan holds any tensor of a graph");

static Pb__GraphSpec *spec_of(const Pb__Job *job, struct error *err)
{
    Pb__GraphSpec *spec = message_unpack(&pb__graph_spec__descriptor, job->spec);
    if (!spec)
        error_set(err, ERR_INPUT, "this is not a graph job");
    return spec;
}

static bool graph_key(const Pb__Job *job, struct key *key, struct error *err)
{
    AUTO_MESSAGE Pb__GraphSpec *spec = spec_of(job, err);
    if (!spec)
        return false;
    g_autofree char *rank = spec->has_rank ? g_strdup_printf("%u", spec->rank) : g_strdup("any");
    g_autofree char *options =
        g_strdup_printf("graph %u\nrank %s\njoint %d\nannotate-gradient-sums %d", spec->graph, rank,
                        spec->joint, spec->annotate_gradient_sums);
    key_add(key, "graph", spec->text.data, spec->text.len);
    key_add_string(key, "options", options);
    key_add_list(key, "split-on", spec->split_on, spec->n_split_on);
    key_add_list(key, "only", spec->only, spec->n_only);
    key_add_list(key, "freeze", spec->freeze, spec->n_freeze);

    /* Covers any option that the lines above do not spell out. */
    Pb__GraphSpec rest = *spec;
    rest.text.len = 0;
    ProtobufCBinaryData packed = message_pack(&rest);
    struct digest digest = digest_of(packed.data, packed.len);
    free(packed.data);
    key_add_string(key, "request", digest_text(&digest).text);
    return graph_key_toolchain(job, spec->target, key, err);
}

/* Inputs go by position, and symbols by the form's names, because names must not enter the key. */
static char *describe_shapes(const char *form)
{
    const char *signature = strstr(form, "(self");
    GString *text = g_string_new(NULL);
    for (const char *c = signature; c && *c && *c != '\n'; c++) {
        bool starts_input = c[0] == ' ' && c[1] == 'n' && g_ascii_isdigit(c[2]);
        g_string_append_c(text, starts_input ? '\n' : *c);
    }
    return g_string_free(text, false);
}

static char *describe_steering(const struct graph *graph)
{
    GString *text = g_string_new(NULL);
    uint32_t next_region = 0;
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL && node->region >= next_region) {
            AUTO_FREE char *values = json_dumps(node->steering, JSON_SORT_KEYS);
            g_string_append_printf(text, "region %u: %s\n", node->region, values ? values : "{}");
            next_region = node->region + 1;
        }
    }
    return g_string_free(text, false);
}

/* The state is the product so far: the labels, and any warning. */
static Pb__Outcome *ask_for_code(const Pb__Task *task, const Pb__GraphSpec *spec)
{
    struct error err;
    AUTO_GRAPH struct graph *graph = graph_prepare(spec, GRAPH_TO_COMPILE, &err);
    if (!graph)
        return outcome_of_error(&err);
    AUTO_MESSAGE Pb__GraphCodeSpec *code = message_new(&pb__graph_code_spec__descriptor);
    code->form = canonical_form(graph);
    code->target = g_strdup(spec->target);
    code->shapes = describe_shapes(code->form);
    code->annotations = describe_steering(graph);

    AUTO_MESSAGE Pb__Artifact *labels = graph_labels(graph, code->form);
    AUTO_MESSAGE Pb__Product *state = message_new(&pb__product__descriptor);
    MESSAGE_SET(state, detail, message_pack(labels));
    state->diagnostics = graph_describe_split_regions(graph);

    Pb__Needs *needs = message_new(&pb__needs__descriptor);
    MESSAGE_SET(needs, state, message_pack(state));
    MESSAGE_APPEND(needs, stages, stage_new(JOB_KIND_GRAPH_CODE, task->job->label, code));
    return outcome_of_needs(needs);
}

static Pb__Outcome *code_failed(const Pb__GraphSpec *spec, const Pb__Failure *cause)
{
    struct error err;
    failure_to_error(cause, &err);
    AUTO_GRAPH struct graph *graph = graph_prepare(spec, GRAPH_TO_COMPILE, NULL);
    if (graph)
        canonical_restore_blame(graph, &err);
    Pb__Failure *failure = failure_from_error(&err);
    failure->diagnostics = g_strdup(cause->diagnostics);
    return outcome_of_failure(failure);
}

/* Makes the line tables name this graph, so that a debugger's frame leads to its own source. */
static void name_units(ProtobufCBinaryData module, const char *metadata_hash)
{
    static const char unlabelled[] = UNIT_NAME_PREFIX UNLABELLED_HASH;
    uint8_t *at = module.data, *end = module.data + module.len;
    while ((at = memmem(at, end - at, unlabelled, strlen(unlabelled)))) {
        at += strlen(UNIT_NAME_PREFIX);
        memcpy(at, metadata_hash, sizeof UNLABELLED_HASH - 1);
    }
}

/* Two packed messages, one after the other, read as one with the fields of both. */
static void merge_packed(ProtobufCBinaryData *message, ProtobufCBinaryData more)
{
    message->data = g_realloc(message->data, message->len + more.len);
    memcpy(message->data + message->len, more.data, more.len);
    message->len += more.len;
}

static Pb__Outcome *join_labels(const Pb__Task *task)
{
    const Pb__StageResult *stage = task->stages[0];
    const Pb__Product *code = stage->entry->product;
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    Pb__Product *product = entry->product = message_unpack(&pb__product__descriptor, task->state);
    AUTO_MESSAGE Pb__Artifact *labels = message_unpack(&pb__artifact__descriptor, product->detail);
    merge_packed(&product->detail, code->detail);
    MESSAGE_SET(product, module, bytes_copy(code->module.data, code->module.len));
    name_units(product->module, labels->metadata_hash);

    MESSAGE_APPEND(entry, aliases, strdup(labels->metadata_hash));
    MESSAGE_APPEND(entry, aliases, strdup(labels->graph_hash));
    for (size_t i = 0; i < code->n_symbols; i++)
        MESSAGE_APPEND(entry, aliases, strdup(code->symbols[i]->name));

    Pb__Outcome *outcome = outcome_of_entry(entry);
    MESSAGE_SET(outcome, source, stage->source);
    return outcome;
}

static Pb__Outcome *graph_run(const Pb__Task *task, struct scratch *scratch)
{
    (void)scratch;
    if (task->n_stages > 0 && task->stages[0]->entry)
        return join_labels(task);
    struct error err;
    AUTO_MESSAGE Pb__GraphSpec *spec = spec_of(task->job, &err);
    if (!spec)
        return outcome_of_error(&err);
    return task->n_stages > 0 ? code_failed(spec, task->stages[0]->failure)
                              : ask_for_code(task, spec);
}

const struct job_kind graph_job = {
    .name = JOB_KIND_GRAPH,
    .reads_client_files = true,
    .key = graph_key,
    .run = graph_run,
};

static char *print(const Pb__GraphSpec *spec, char **warnings, struct error *err)
{
    if (spec->format == PB__GRAPH_SPEC__FORMAT__LIST)
        return graph_list(spec, err);
    AUTO_GRAPH struct graph *graph = graph_prepare(spec, GRAPH_TO_PRINT, err);
    if (!graph)
        return NULL;
    *warnings = graph_describe_split_regions(graph);
    return spec->format == PB__GRAPH_SPEC__FORMAT__DOCUMENT ? document_write(graph)
                                                            : graph_print(graph);
}

static Pb__Outcome *print_run(const Pb__Task *task, struct scratch *scratch)
{
    (void)scratch;
    struct error err;
    AUTO_MESSAGE Pb__GraphSpec *spec = spec_of(task->job, &err);
    char *warnings = NULL, *text = spec ? print(spec, &warnings, &err) : NULL;
    if (!text)
        return outcome_of_error(&err);
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = message_new(&pb__product__descriptor);
    entry->product->diagnostics = warnings;
    MESSAGE_SET(entry->product, detail, ((ProtobufCBinaryData){ strlen(text), (uint8_t *)text }));
    return outcome_of_entry(entry);
}

const struct job_kind graph_print_job = { .name = JOB_KIND_GRAPH_PRINT, .run = print_run };
