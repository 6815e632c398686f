/* Regions: maximal runs of consecutive calls with the same steering values. */
#pragma once

#include "daemon/graph/ir/graph.h"

struct steering {
    size_t split_on_count;
    char *const *split_on; /* keys, besides the default ones */
    size_t only_count;
    char *const *only; /* KEY or KEY=VALUE; the key steers too */
};

bool steering_has_key(const struct steering *steering, const char *key);

/* Sets each node's `steering`, `left_to_host` and `region`, which counts from 0. Inputs and the
 * output have no steering values, and start no region. Fails if an `only` matches no node. */
bool graph_assign_regions(struct graph *graph, const struct steering *steering, struct error *err);

/* Sets `region` from the other two. */
void graph_number_regions(struct graph *graph);

/* A line for each place where nodes without steering values cut what would be one region; null if
 * there is none. Free it with g_free(). */
char *graph_describe_split_regions(const struct graph *graph);
