#include "client/run/provenance.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "proto/protocol.h"
#include "shared/memory.h"

const char *place_parse(const char *text, struct place *place)
{
    const char *slash = strrchr(text, '/');
    const char *name = slash ? slash + 1 : text;
    int length = 0;
    *place = (struct place){ 0 };
    if (sscanf(name, UNIT_NAME_PREFIX "%51[a-z2-7]_%9u.c%n", place->hash.text, &place->unit,
               &length) == 2 &&
        length > 0)
        return name + length;
    place->is_step = true;
    if (sscanf(name, UNIT_NAME_PREFIX "%51[a-z2-7].steps%n", place->hash.text, &length) == 1 &&
        length > 0)
        return name + length;
    return NULL;
}

bool place_is_in_step(const struct artifact *artifact, const struct place *place, size_t step)
{
    const Pb__Step__Call *call = artifact->plan->steps[step]->call;
    if (place->is_step || !call)
        return place->is_step && place->line == step + 1;
    const Pb__Kernel *kernel = artifact->plan->kernels[call->kernel];
    return kernel->unit == place->unit && kernel->first_line <= place->line &&
           place->line <= kernel->last_line;
}

bool line_has_origin(const Pb__Kernel__Line *line, size_t position)
{
    for (size_t i = 0; i < line->n_origins; i++) {
        if (line->origins[i] == position)
            return true;
    }
    return false;
}

bool place_has_origin(const struct artifact *artifact, const struct place *place, size_t step,
                      size_t position)
{
    if (place->is_step)
        return true;
    const Pb__Kernel *kernel = artifact->plan->kernels[artifact->plan->steps[step]->call->kernel];
    for (size_t i = 0; i < kernel->n_lines; i++) {
        if (kernel->lines[i]->line == place->line && kernel->lines[i]->n_origins > 0)
            return line_has_origin(kernel->lines[i], position);
    }
    return true;
}

/* Jansson skips what it has no memory for, and may still succeed. So clear errno, and ask after. */
static bool had_memory(struct error *err)
{
    return errno != ENOMEM || error_no_memory(err);
}

struct augmenter {
    compiled_client *client;
    struct artifact **graphs; /* null where the daemon knows none */
    size_t graph_count;
    json_t *graph_by_hash; /* indexes */
    size_t count;
};

static bool find_graph(struct augmenter *a, const char *hash, const struct artifact **graph,
                       struct error *err)
{
    json_t *index = json_object_get(a->graph_by_hash, hash);
    if (index && a->graphs) {
        *graph = a->graphs[json_integer_value(index)];
        return true;
    }
    struct artifact **graphs = message_grow(a->graphs, a->graph_count, sizeof *graphs);
    if (!allocated(graphs, err))
        return false;
    a->graphs = graphs;
    struct error why;
    struct artifact *found = artifact_find(a->client, hash, &why);
    if (!found && why.code != ERR_NOT_FOUND)
        return error_set(err, why.code, "%s", why.message);
    *graph = graphs[a->graph_count++] = found;
    return json_object_set_new(a->graph_by_hash, hash, json_integer(a->graph_count - 1)) == 0 ||
           error_no_memory(err);
}

/* The frame's own node is the last one of the first step, which is the one whose value is made.
 * `fx_nodes` names them all. */
static bool add_nodes(json_t *frame, const struct artifact *graph, const struct place *place)
{
    CLEANUP(json_decrefp) json_t *names = json_array();
    const compiled_node *node = NULL;
    for (size_t i = 0; i < graph->plan->n_steps; i++) {
        const compiled_step *step = &graph->steps[i];
        if (!place_is_in_step(graph, place, i))
            continue;
        bool first = !node;
        for (size_t k = 0; k < step->node_count; k++) {
            if (place_has_origin(graph, place, i, k)) {
                json_array_append_new(names, json_string(step->nodes[k]->name));
                node = first ? step->nodes[k] : node;
            }
        }
    }
    if (!node)
        return false;
    json_object_set_new(frame, "fx_node_op", json_string(node->op));
    json_object_set_new(frame, "fx_node_name", json_string(node->name));
    json_object_set_new(frame, "fx_node_target", json_string(node->target));
    if (node->stack_trace)
        json_object_set_new(frame, "fx_original_trace", json_string(node->stack_trace));
    json_object_set_new(frame, "fx_node_annotations", json_loads(node->annotations, 0, NULL));
    json_object_set(frame, "fx_nodes", names);
    return true;
}

/* The object that takes the nodes: a snapshot's frame itself, or the `args` of a profiler's event,
 * whose name is "FILE(LINE): FUNCTION". Null for anything else. */
static json_t *frame_of(json_t *object, struct place *place)
{
    const char *filename = json_string_value(json_object_get(object, "filename"));
    const char *rest = filename ? place_parse(filename, place) : NULL;
    if (rest && !*rest) {
        place->line = json_integer_value(json_object_get(object, "line"));
        return object;
    }
    const char *name = json_string_value(json_object_get(object, "name"));
    rest = name ? place_parse(name, place) : NULL;
    if (!rest || *rest != '(')
        return NULL;
    place->line = strtoul(rest + 1, NULL, 10);
    if (!json_object_get(object, "args"))
        json_object_set_new(object, "args", json_object());
    return json_object_get(object, "args");
}

static bool augment(struct augmenter *a, json_t *value, struct error *err)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!augment(a, json_array_get(value, i), err))
            return false;
    }
    for (void *it = json_object_iter(value); it; it = json_object_iter_next(value, it)) {
        if (!augment(a, json_object_iter_value(it), err))
            return false;
    }
    struct place place;
    errno = 0;
    json_t *frame = frame_of(value, &place);
    const struct artifact *graph = NULL;
    if (!had_memory(err) || (frame && !find_graph(a, place.hash.text, &graph, err)))
        return false;
    errno = 0;
    a->count += graph && add_nodes(frame, graph, &place);
    return had_memory(err);
}

char *compiled_augment(compiled_client *client, const char *json, size_t *count,
                       compiled_error *error)
{
    struct error *err = own_error(error);
    json_error_t problem;
    errno = 0;
    CLEANUP(json_decrefp) json_t *root = json_loads(json, JSON_ALLOW_NUL, &problem);
    if (!had_memory(err))
        return NULL;
    if (!root) {
        error_set(err, ERR_INPUT, "line %d, column %d: %s", problem.line, problem.column,
                  problem.text);
        return NULL;
    }
    struct augmenter a = { .client = client, .graph_by_hash = json_object() };
    bool done = augment(&a, root, err);
    for (size_t i = 0; i < a.graph_count; i++)
        artifact_free(a.graphs[i]);
    free(a.graphs);
    json_decref(a.graph_by_hash);
    if (count)
        *count = a.count;
    errno = 0;
    AUTO_FREE char *text = done ? json_dumps(root, JSON_COMPACT) : NULL;
    return done && had_memory(err) && allocated(text, err) ? TAKE(text) : NULL;
}
