#include "daemon/graph/ir/regions.h"

#include <string.h>

#include "daemon/graph/ir/literal.h"

enum {
    MAX_SPLITS_DESCRIBED = 10
};

static const char *const default_keys[] = { "pp_stage", "cuda_stream", NULL };

/* What follows `key` in KEY or KEY=VALUE; null if the selector has another key. */
static const char *after_key(const char *selector, const char *key)
{
    size_t length = strcspn(selector, "=");
    return length == strlen(key) && strncmp(selector, key, length) == 0 ? selector + length : NULL;
}

bool steering_has_key(const struct steering *steering, const char *key)
{
    bool found = g_strv_contains(default_keys, key);
    for (size_t i = 0; i < steering->split_on_count; i++)
        found |= strcmp(steering->split_on[i], key) == 0;
    for (size_t i = 0; i < steering->only_count; i++)
        found |= after_key(steering->only[i], key) != NULL;
    return found;
}

/* `text` is a string without quotes, or a value as JSON or Python writes it. */
static bool value_matches(const json_t *value, const char *text)
{
    json_auto_t *parsed = json_loads(text, JSON_DECODE_ANY, NULL);
    g_autoptr(GString) python = g_string_new(NULL);
    literal_write_json(python, value, false);
    return json_equal(value, parsed) || g_strcmp0(json_string_value(value), text) == 0 ||
           strcmp(python->str, text) == 0;
}

/* Also marks the selectors that match. */
static bool is_selected(const struct steering *steering, json_t *values, bool *matched)
{
    bool selected = steering->only_count == 0;
    const char *key;
    json_t *value;
    json_object_foreach(values, key, value)
    {
        for (size_t i = 0; i < steering->only_count; i++) {
            const char *rest = after_key(steering->only[i], key);
            if (rest && (!*rest || value_matches(value, rest + 1)))
                selected = matched[i] = true;
        }
    }
    return selected;
}

static json_t *steering_values(struct graph *graph, const struct steering *steering,
                               json_t *annotations)
{
    json_t *values = NULL, *value;
    const char *key;
    json_object_foreach(annotations, key, value)
    {
        if (steering_has_key(steering, key)) {
            values = values ? values : json_object();
            json_object_set(values, key, value);
        }
    }
    return graph_own_annotations(graph, values);
}

static bool same_values(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

bool graph_assign_regions(struct graph *graph, const struct steering *steering, struct error *err)
{
    g_autofree bool *matched = g_new0(bool, steering->only_count);
    const struct node *before = NULL;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node->kind != NODE_CALL)
            continue;
        bool alike = before && before->meta.annotations == node->meta.annotations;
        node->steering =
            alike ? before->steering : steering_values(graph, steering, node->meta.annotations);
        node->left_to_host =
            alike ? before->left_to_host : !is_selected(steering, node->steering, matched);
        before = node;
    }
    graph_number_regions(graph);

    for (size_t i = 0; i < steering->only_count; i++) {
        if (!matched[i])
            return error_set(err, ERR_INPUT, "no node has the annotation %s", steering->only[i]);
    }
    return true;
}

void graph_number_regions(struct graph *graph)
{
    const struct node *before = NULL;
    uint32_t region = 0;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL) {
            region += before && !same_values(before->steering, node->steering);
            before = node;
        }
        node->region = region;
    }
}

static void describe_split(GString *out, const struct node *before, const struct node *bare,
                           const struct node *after)
{
    g_string_append(out, "the nodes with ");
    literal_write_object(out, after->steering, true);
    g_string_append_printf(out, " form regions %u and %u, because node %s", before->region,
                           after->region, bare->name);
    if (bare->meta.line > 0)
        g_string_append_printf(out, " (line %u)", bare->meta.line);
    g_string_append(out, " between them has no steering annotation\n");
}

char *graph_describe_split_regions(const struct graph *graph)
{
    GString *out = g_string_new(NULL);
    const struct node *steered = NULL, *bare = NULL;
    size_t count = 0;
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind != NODE_CALL)
            continue;
        if (!node->steering) {
            bare = bare ? bare : node;
            continue;
        }
        if (steered && bare && same_values(steered->steering, node->steering) &&
            ++count <= MAX_SPLITS_DESCRIBED)
            describe_split(out, steered, bare, node);
        steered = node;
        bare = NULL;
    }
    if (count > MAX_SPLITS_DESCRIBED)
        g_string_append_printf(out, "%zu more regions are split so\n",
                               count - MAX_SPLITS_DESCRIBED);
    return g_string_free(out, count == 0);
}
