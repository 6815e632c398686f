#include "daemon/graph/read/read.h"

#include <string.h>

#include "daemon/graph/read/document.h"
#include "daemon/graph/read/text.h"

struct input {
    const char *text;
    size_t size;
};

static struct input input_of(const Pb__GraphSpec *spec)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct input input = { spec->text.len > 0 ? (const char *)spec->text.data : "",
                           spec->text.len };
    size_t length = strlen(byte_order_mark);
    if (input.size >= length && memcmp(input.text, byte_order_mark, length) == 0)
        return (struct input){ input.text + length, input.size - length };
    return input;
}

static bool is_document(struct input input)
{
    size_t at = 0;
    while (at < input.size && g_ascii_isspace(input.text[at]))
        at++;
    static const char definition[] = "def forward(";
    return at < input.size && input.text[at] == '{' &&
           (memmem(input.text, input.size, "\"nodes\"", strlen("\"nodes\"")) ||
            !memmem(input.text, input.size, definition, strlen(definition)));
}

/* Numbers the forward calls of a graph that has no seq_nr, so that later nodes can share them. */
static struct graph *with_seq_nrs(struct graph *graph)
{
    for (size_t i = 0; graph && i < graph->count; i++) {
        if (graph->nodes[i]->meta.seq_nr != NO_SEQ_NR)
            return graph;
    }
    for (size_t i = 0, next = 0; graph && i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL && !node->meta.backward)
            node->meta.seq_nr = next++;
    }
    return graph;
}

struct graph *graph_read(const Pb__GraphSpec *spec, const struct steering *steering,
                         struct error *err)
{
    struct input input = input_of(spec);
    struct graph_choice choice = { spec->graph, spec->has_rank ? (int64_t)spec->rank : ANY_RANK };
    if (!is_document(input))
        return with_seq_nrs(text_read(input.text, input.size, choice, steering, err));
    if (choice.number > 1 || choice.rank != ANY_RANK) {
        error_set(err, ERR_INPUT, "a JSON document holds one graph, of no rank");
        return NULL;
    }
    struct graph *graph = document_read(input.text, input.size, err);
    return spec->joint ? with_seq_nrs(graph) : graph;
}

char *graph_list(const Pb__GraphSpec *spec, struct error *err)
{
    struct input input = input_of(spec);
    if (is_document(input))
        return g_strdup("  1  line 1: a JSON document\n");
    AUTO_ARENA struct arena *arena = arena_new();
    const struct listing *listing = listing_new(arena, input.text, input.size, err);
    if (!listing)
        return NULL;
    GString *out = g_string_new(NULL);
    listing_describe(listing, out);
    return g_string_free(out, false);
}
