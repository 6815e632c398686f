#include "daemon/graph/read/listing.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/graph/ir/python.h"
#include "daemon/graph/read/prefix.h"

enum {
    /* How many lines to search, from a `def`, for its title or its first type. */
    SEARCH_LINES = 2048,
    MAX_PREFIX_LENGTH = 1024,
    MAX_GRAPHS_IN_MESSAGE = 8,
};

static const char definition_mark[] = "def forward(";

/* Blank lines are left out. */
struct line {
    char *text;
    uint32_t number;
};

struct listed_graph {
    size_t line; /* an index */
    struct prefix prefix;
    size_t indent;
    const char *class_name;
    const char *title;
    struct listed_graph *parent;
    GHashTable *nested; /* by class name */
    GPtrArray *statements;
};

struct listing {
    struct arena *arena;
    struct line *lines;
    size_t line_count;
    GPtrArray *all;
    GPtrArray *outermost;
};

/* Of the colour code or other control sequence that starts with this escape character. */
static size_t escape_length(const char *text)
{
    if (text[1] != '[')
        return 1;
    size_t length = 2 + strspn(text + 2, G_CSET_DIGITS ";:?");
    return length + g_ascii_isalpha(text[length]);
}

/* Takes colour codes out of the line, in place, and the no-break spaces of web pages. Returns the
 * next line, or null after the last. */
static char *cut_line(char *line)
{
    char *from = line, *to = line;
    for (;;) {
        size_t plain = strcspn(from, "\r\n\033\302");
        if (to != from)
            memmove(to, from, plain);
        from += plain;
        to += plain;
        if (*from == '\033') {
            from += escape_length(from);
        } else if (*from == '\302') {
            bool no_break = from[1] == '\240';
            *to++ = no_break ? ' ' : *from;
            from += 1 + no_break;
        } else {
            break;
        }
    }
    char *next = *from ? from + 1 + (from[0] == '\r' && from[1] == '\n') : NULL;
    while (to > line && g_ascii_isspace(to[-1]))
        to--;
    *to = '\0';
    return next;
}

static void split_lines(struct listing *listing, const char *text, size_t size)
{
    GArray *lines = g_array_new(false, false, sizeof(struct line));
    char *next = arena_own(listing->arena, g_utf8_make_valid(text, size), g_free);
    for (uint32_t number = 1; next; number++) {
        struct line line = { next, number };
        next = cut_line(next);
        if (*line.text)
            g_array_append_val(lines, line);
    }
    listing->line_count = lines->len;
    listing->lines = arena_own(listing->arena, g_array_free(lines, false), g_free);
}

/* The line without its prefix and indent; null if it is blank or not from the graph's writer. */
static char *own_text(const struct listing *listing, const struct listed_graph *graph, size_t index)
{
    const char *text = prefix_skip(graph->prefix, listing->lines[index].text, true);
    text = text ? python_skip_spaces(text) : "";
    return *text ? (char *)text : NULL;
}

/* Moves `*index` back to the writer's line before. */
static const char *previous_text(const struct listing *listing, const struct listed_graph *graph,
                                 size_t *index)
{
    while (*index > 0 && graph->line - *index < SEARCH_LINES) {
        const char *text = own_text(listing, graph, --*index);
        if (text)
            return text;
    }
    return "";
}

static bool starts_with_word(const char *text, const char *word)
{
    return python_name_length(text) == strlen(word) && strncmp(text, word, strlen(word)) == 0;
}

static bool has_printed_type(const char *text)
{
    for (; (text = strstr(text, ": \"")); text++) {
        const char *name = text + strlen(": \"");
        size_t length = python_name_length(name);
        if (length > 0 && (name[length] == '[' || name[length] == '('))
            return true;
    }
    return false;
}

/* The user's own `forward` may be in the text too. */
static bool is_printed_graph(const struct listing *listing, const struct listed_graph *graph)
{
    for (size_t i = graph->line; i < MIN(listing->line_count, graph->line + SEARCH_LINES); i++) {
        const char *text = own_text(listing, graph, i);
        if (!text)
            continue;
        if (i > graph->line && (starts_with_word(text, "return") || starts_with_word(text, "def")))
            return false;
        if (has_printed_type(text))
            return true;
    }
    return false;
}

static const char *text_between(struct arena *arena, const char *text, const char *opening,
                                const char *closing)
{
    const char *start = strstr(text, opening);
    const char *end = start ? strstr(start += strlen(opening), closing) : NULL;
    return end ? arena_strndup(arena, start, end - start) : NULL;
}

static struct listed_graph *find_parent(const struct listing *listing,
                                        const struct listed_graph *graph)
{
    for (size_t i = listing->all->len; i-- > 0;) {
        struct listed_graph *other = listing->all->pdata[i];
        if (!prefix_skip(other->prefix, graph->prefix.text, true))
            continue;
        while (other && other->indent >= graph->indent)
            other = other->parent;
        return other;
    }
    return NULL;
}

/* A nested class follows the `return` of the one before, with nothing in between. */
static void read_heading(const struct listing *listing, struct listed_graph *graph)
{
    size_t index = graph->line;
    const char *text = previous_text(listing, graph, &index);
    graph->class_name = text_between(listing->arena, text, "class ", "(");
    if (!graph->class_name)
        return;
    text = previous_text(listing, graph, &index);
    graph->title = text_between(listing->arena, text, "===== ", " =====");
    if (starts_with_word(text, "return") || *text == ')' || *text == ']')
        graph->parent = find_parent(listing, graph);
}

static bool find_definition(const struct listing *listing, size_t index, struct listed_graph *graph)
{
    const char *line = listing->lines[index].text;
    const char *mark = strstr(line, definition_mark);
    size_t length = mark ? (size_t)(mark - line) : SIZE_MAX;
    if (length > MAX_PREFIX_LENGTH || memmem(line, length, "# ", 2) ||
        strcspn(line, "'\"") < length)
        return false;
    *graph = (struct listed_graph){ .line = index, .prefix = prefix_before(line, mark) };
    graph->indent = graph->prefix.length > 0
                        ? length - (graph->prefix.text - line) - graph->prefix.length
                        : length;
    return true;
}

static void add_graph(struct listing *listing, const struct listed_graph *found)
{
    struct listed_graph *graph = arena_copy(listing->arena, found, sizeof *found);
    read_heading(listing, graph);
    g_ptr_array_add(listing->all, graph);
    struct listed_graph *parent = graph->parent;
    if (!parent) {
        g_ptr_array_add(listing->outermost, graph);
        return;
    }
    if (!parent->nested)
        parent->nested = arena_table(listing->arena, g_str_hash, g_str_equal);
    g_hash_table_insert(parent->nested, (char *)graph->class_name, graph);
}

/* A lone `forward` that calls ops is taken even without types, so that the error can say so. */
static bool find_graphs(struct listing *listing, bool calls_ops, struct error *err)
{
    struct listed_graph graph;
    size_t count = 0;
    for (size_t i = 0; i < listing->line_count; i++) {
        if (!find_definition(listing, i, &graph))
            continue;
        if (++count > LISTING_MAX_GRAPHS)
            return error_set(err, ERR_LIMIT, "the text holds more than %d graphs",
                             LISTING_MAX_GRAPHS);
        if (is_printed_graph(listing, &graph))
            add_graph(listing, &graph);
    }
    if (count == 1 && listing->all->len == 0 && calls_ops)
        add_graph(listing, &graph);
    return listing->all->len > 0 ||
           error_set(err, ERR_INPUT,
                     "no graph found. Expected a JSON document with nothing before its `{`, or the "
                     "UTF-8 text "
                     "that PyTorch prints for a traced model, from `def forward(` and its types to "
                     "`return`; print(torch.export.export(model, inputs)) and "
                     "TORCH_LOGS=aot_graphs give that");
}

struct listing *listing_new(struct arena *arena, const char *text, size_t size, struct error *err)
{
    struct listing *listing = ARENA_NEW(arena, struct listing, 1);
    listing->arena = arena;
    listing->all = arena_list(arena);
    listing->outermost = arena_list(arena);
    split_lines(listing, text, size);
    bool calls_ops = memmem(text, size, "torch.ops.", strlen("torch.ops."));
    return find_graphs(listing, calls_ops, err) ? listing : NULL;
}

static void describe(const struct listing *listing, const GPtrArray *graphs, size_t most,
                     GString *out)
{
    for (size_t i = 0; i < MIN(graphs->len, most); i++) {
        const struct listed_graph *graph = graphs->pdata[i];
        const char *name = graph->title ? graph->title : graph->class_name;
        g_string_append_printf(out, "%3zu  line %u", i + 1, listing->lines[graph->line].number);
        if (prefix_rank(graph->prefix) != ANY_RANK)
            g_string_append_printf(out, ", rank %" PRId64, prefix_rank(graph->prefix));
        g_string_append_printf(out, ": %.60s\n", name ? name : "forward");
    }
    if (graphs->len > most)
        g_string_append_printf(out, "and %zu more: `compilectl graph --list` shows all\n",
                               graphs->len - most);
}

void listing_describe(const struct listing *listing, GString *out)
{
    describe(listing, listing->outermost, SIZE_MAX, out);
}

struct listed_graph *listing_pick(const struct listing *listing, struct graph_choice choice,
                                  struct error *err)
{
    g_autoptr(GPtrArray) graphs = g_ptr_array_new();
    for (size_t i = 0; i < listing->outermost->len; i++) {
        struct listed_graph *graph = listing->outermost->pdata[i];
        if (choice.rank == ANY_RANK || choice.rank == prefix_rank(graph->prefix))
            g_ptr_array_add(graphs, graph);
    }
    if (choice.number == 0 ? graphs->len == 1 : choice.number <= graphs->len)
        return graphs->pdata[MAX(choice.number, 1) - 1];

    g_autoptr(GString) list = g_string_new(NULL);
    describe(listing, graphs->len > 0 ? graphs : listing->outermost, MAX_GRAPHS_IN_MESSAGE, list);
    g_strchomp(list->str);
    if (graphs->len == 0)
        error_set(err, ERR_INPUT, "no graph is of rank %" PRId64 "; the text holds:\n%s",
                  choice.rank, list->str);
    else if (choice.number > 0)
        error_set(err, ERR_INPUT, "there is no graph %u; the text holds:\n%s", choice.number,
                  list->str);
    else
        error_set(err, ERR_INPUT, "the text holds %u graphs; pick one with --graph N:\n%s",
                  graphs->len, list->str);
    return NULL;
}

struct listed_graph *listing_nested(const struct listed_graph *parent, const char *name)
{
    return parent->nested ? g_hash_table_lookup(parent->nested, name) : NULL;
}

/* Counts open brackets, and returns the end of the code: a comment, or the end of the line. */
static char *scan_code(char *text, ptrdiff_t *depth)
{
    for (; *(text += strcspn(text, "()[]{}#'\"")) && *text != '#'; text++) {
        if (*text != '\'' && *text != '"') {
            *depth += strchr("([{", *text) ? 1 : -1;
            continue;
        }
        char quote = *text;
        while (text[1] && *++text != quote)
            text += *text == '\\' && text[1];
    }
    return text;
}

/* A node that was passed over in silence could change the result. */
static bool check_other_line(const struct listing *listing, const struct listed_graph *graph,
                             const char *line, struct error *err)
{
    if ((!strstr(line, " = torch.ops.") && !strstr(line, "# Annotation: ")) ||
        prefix_skip(graph->prefix, line, false))
        return true;
    for (size_t i = 0; i < listing->all->len; i++) {
        const struct listed_graph *other = listing->all->pdata[i];
        if (other->prefix.length > 0 && prefix_skip(other->prefix, line, false))
            return true;
    }
    error_set(err, ERR_INPUT, "this line looks like part of the graph, but lacks the prefix '%.*s'",
              (int)MIN(graph->prefix.length, 200), graph->prefix.text);
    return listing_blame(listing, line, err);
}

/* Joins the lines of a statement in place, by blanking what lies between them: so an address still
 * tells the line and column. */
static bool cut_statements(struct listing *listing, const struct listed_graph *graph,
                           GPtrArray *statements, struct error *err)
{
    char *start = NULL, *end = NULL;
    ptrdiff_t depth = 0;
    bool in_docstring = false;
    size_t last = graph->line;
    for (size_t i = graph->line; i < listing->line_count; i++) {
        char *text = own_text(listing, graph, i);
        if (!text && !check_other_line(listing, graph, listing->lines[i].text, err))
            return false;
        in_docstring ^= text && strcmp(text, "\"\"\"") == 0;
        if (!text || in_docstring || strcmp(text, "\"\"\"") == 0)
            continue;
        if (i > graph->line && (starts_with_word(text, "def") || strstr(text, "class ") == text))
            break;

        last = i;
        if (depth > 0)
            memset(end, ' ', text - end);
        else
            g_ptr_array_add(statements, start = text);
        if (*start == '#')
            continue;
        end = scan_code(text, &depth);
        *end = '\0';
        if (depth <= 0 && starts_with_word(start, "return"))
            return true;
        depth = MAX(depth, 0);
    }
    error_set(err, ERR_INPUT,
              depth > 0 ? "a bracket in this statement is never closed"
                        : "the graph ends here, without a `return`");
    return listing_blame(listing, depth > 0 ? start : listing->lines[last].text, err);
}

const GPtrArray *listing_statements(struct listing *listing, struct listed_graph *graph,
                                    struct error *err)
{
    if (!graph->statements) {
        GPtrArray *statements = arena_list(listing->arena);
        if (cut_statements(listing, graph, statements, err))
            graph->statements = statements;
    }
    return graph->statements;
}

static int compare_with_line(const void *at, const void *element)
{
    const struct line *line = element;
    return (const char *)at < line[0].text ? -1 : (const char *)at >= line[1].text;
}

static const struct line *line_at(const struct listing *listing, const char *at)
{
    const struct line *last = &listing->lines[listing->line_count - 1];
    return at >= last->text ? last
                            : bsearch(at, listing->lines, listing->line_count - 1,
                                      sizeof(struct line), compare_with_line);
}

void listing_locate(const struct listing *listing, const char *at, uint32_t *line, uint32_t *column)
{
    const struct line *found = line_at(listing, at);
    *line = found->number;
    *column = at - found->text + 1;
}

bool listing_blame(const struct listing *listing, const char *at, struct error *err)
{
    const struct line *line = line_at(listing, at);
    return error_prefix(err, "line %u, column %ld", line->number,
                        g_utf8_strlen(line->text, at - line->text) + 1);
}
