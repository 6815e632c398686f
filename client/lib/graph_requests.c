/* Graph jobs with options. */
#include <compiled_graph.h>

#include <string.h>

#include "client/lib/client.h"
#include "proto/graph.pb-c.h"
#include "proto/protocol.h"

static const compiled_graph_options defaults;

/* Borrows from its arguments. */
static Pb__GraphSpec spec_of(const char *text, size_t size, const compiled_graph_options *options)
{
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.text = (ProtobufCBinaryData){ size, (uint8_t *)text };
    spec.has_graph = (spec.graph = options->pick) > 0;
    spec.has_joint = spec.joint = options->joint;
    spec.has_annotate_gradient_sums = spec.annotate_gradient_sums = options->annotate_gradient_sums;
    spec.split_on = (char **)options->split_on;
    spec.n_split_on = client_count_strings(options->split_on);
    spec.only = (char **)options->only;
    spec.n_only = client_count_strings(options->only);
    spec.target = (char *)options->target;
    return spec;
}

compiled_job *compiled_submit_graph_with(compiled_client *client, const char *text, size_t size,
                                         const compiled_graph_options *options,
                                         compiled_error *error)
{
    options = options ? options : &defaults;
    Pb__GraphSpec spec = spec_of(text, size, options);
    return client_submit(client, JOB_KIND_GRAPH, options->label, &spec, own_error(error));
}

compiled_job *compiled_graph_submit(compiled_client *client, const compiled_graph *graph,
                                    const compiled_graph_options *options, compiled_error *error)
{
    AUTO_FREE char *document = compiled_graph_document(graph, error);
    return document ? compiled_submit_graph_with(client, document, strlen(document), options, error)
                    : NULL;
}

char *compiled_transform_graph(compiled_client *client, const char *text, size_t size,
                               const compiled_graph_options *options, compiled_error *error)
{
    options = options ? options : &defaults;
    Pb__GraphSpec spec = spec_of(text, size, options);
    MESSAGE_SET(&spec, functionalize, options->functionalize);
    MESSAGE_SET(&spec, format,
                options->as_text ? PB__GRAPH_SPEC__FORMAT__TEXT : PB__GRAPH_SPEC__FORMAT__DOCUMENT);
    AUTO_JOB compiled_job *job =
        client_compile(client, JOB_KIND_GRAPH_PRINT, options->label, &spec, own_error(error));
    if (!job)
        return NULL;
    ProtobufCBinaryData printed = client_product(job)->detail;
    char *copy = strndup((const char *)printed.data, printed.len);
    if (!copy)
        error_set_errno(own_error(error), "copy the graph");
    return copy;
}
