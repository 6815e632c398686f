#include "daemon/graph/read/read.h"

#include <string.h>

#include "daemon/graph/read/document.h"
#include "daemon/graph/read/exported.h"
#include "daemon/graph/read/text.h"

#define SYNTAX(name) PB__GRAPH_SPEC__SYNTAX__##name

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

static Pb__GraphSpec__Syntax syntax_of(const Pb__GraphSpec *spec, struct input input)
{
    if (spec->syntax != SYNTAX(PRINTED_OR_DOCUMENT))
        return spec->syntax;
    return is_document(input) ? SYNTAX(JSON_DOCUMENT) : SYNTAX(PRINTED);
}

/* What a text is that holds one graph, or null if this compiled does not know it. */
static const char *name_of_syntax(Pb__GraphSpec__Syntax syntax, struct error *err)
{
    if (syntax == SYNTAX(JSON_DOCUMENT) || syntax == SYNTAX(EXPORTED_PROGRAM))
        return syntax == SYNTAX(JSON_DOCUMENT) ? "a JSON document" : "an exported program";
    error_set(err, ERR_VERSION, "syntax %d is unknown; upgrade compiled", (int)syntax);
    return NULL;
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
    Pb__GraphSpec__Syntax syntax = syntax_of(spec, input);
    if (syntax == SYNTAX(PRINTED))
        return with_seq_nrs(text_read(input.text, input.size, choice, steering, err));
    const char *name = name_of_syntax(syntax, err);
    if (!name)
        return NULL;
    if (choice.number > 1 || choice.rank != ANY_RANK) {
        error_set(err, ERR_INPUT, "%s holds one graph, of no rank", name);
        return NULL;
    }
    if (syntax == SYNTAX(EXPORTED_PROGRAM))
        return with_seq_nrs(exported_read(input.text, input.size, err));
    struct graph *graph = document_read(input.text, input.size, err);
    return spec->joint ? with_seq_nrs(graph) : graph;
}

char *graph_list(const Pb__GraphSpec *spec, struct error *err)
{
    struct input input = input_of(spec);
    if (syntax_of(spec, input) != SYNTAX(PRINTED)) {
        const char *name = name_of_syntax(syntax_of(spec, input), err);
        return name ? g_strdup_printf("  1  line 1: %s\n", name) : NULL;
    }
    AUTO_ARENA struct arena *arena = arena_new();
    const struct listing *listing = listing_new(arena, input.text, input.size, err);
    if (!listing)
        return NULL;
    GString *out = g_string_new(NULL);
    listing_describe(listing, out);
    return g_string_free(out, false);
}
