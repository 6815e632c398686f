/* Writes a graph as print_readable() does, but cuts no annotation short. Reading the text gives the
 * same graph, without its seq_nr values and with only the last frame of each stack trace. */
#pragma once

#include "daemon/graph/ir/graph.h"

/* Free these with g_free(). */
char *graph_print(const struct graph *graph);
char *graph_print_with(const struct graph *graph, bool sort_keys);

/* One line, with no comment. */
void node_write(GString *out, const struct node *node);
