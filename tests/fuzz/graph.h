/* Takes a text through every pass on FX graphs. What is accepted must print, and read back. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "daemon/graph/canonical.h"
#include "daemon/graph/compile.h"
#include "daemon/graph/read/document.h"
#include "daemon/graph/read/read.h"
#include "daemon/graph/read/text.h"
#include "daemon/graph/write/document.h"
#include "daemon/graph/write/print.h"

static void require_read(struct graph *read, const struct graph *graph, const char *text,
                         const struct error *err)
{
    if (read ? read->count != graph->count : err->code != ERR_LIMIT) {
        fprintf(stderr, "%s\n%s", read ? "another number of nodes" : err->message, text);
        abort();
    }
    graph_free(read);
}

static int fuzz_graph(const uint8_t *data, size_t size, Pb__GraphSpec__Syntax syntax)
{
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.text = (ProtobufCBinaryData){ size, (uint8_t *)data };
    spec.syntax = syntax;
    spec.graph = 1;
    struct error err;
    g_free(graph_list(&spec, &err));
    AUTO_GRAPH struct graph *graph = graph_prepare(&spec, GRAPH_TO_COMPILE, &err);
    if (!graph)
        return 0;

    g_autofree char *printed = graph_print(graph);
    g_autofree char *document = document_write(graph);
    g_autofree char *form = canonical_form(graph);
    struct graph_choice only = { .rank = ANY_RANK };
    require_read(text_read(printed, strlen(printed), only, NULL, &err), graph, printed, &err);
    require_read(document_read(document, strlen(document), &err), graph, document, &err);
    require_read(canonical_read(form, strlen(form), &err), graph, form, &err);
    return 0;
}
