/* Finds the graphs in text as users paste it, and cuts one into statements.
 *
 * A graph starts at a line with `def forward(`. Whatever stands before that is its log prefix, and
 * its other lines are those with the same prefix: the same rank and process, at any time. So the
 * graphs of several ranks may be interleaved with each other, and with other messages. */
#pragma once

#include <stdint.h>

#include "daemon/graph/ir/arena.h"

enum {
    LISTING_MAX_GRAPHS = 10000,
    ANY_RANK = -1,
};

struct listing;
struct listed_graph;

struct graph_choice {
    uint32_t number; /* from 1, among the graphs of that rank; 0 if there must be just one */
    int64_t rank;
};

/* Fails if there is no graph. The listing lives in the arena. */
struct listing *listing_new(struct arena *arena, const char *text, size_t size, struct error *err);

/* One line a graph. */
void listing_describe(const struct listing *listing, GString *out);

struct listed_graph *listing_pick(const struct listing *listing, struct graph_choice choice,
                                  struct error *err);

/* The graph of a class nested in that of `parent`, or null. */
struct listed_graph *listing_nested(const struct listed_graph *parent, const char *name);

/* Strings: the `def`, then comments and statements, and last the `return`. */
const GPtrArray *listing_statements(struct listing *listing, struct listed_graph *graph,
                                    struct error *err);

/* Of a place in a statement, counted from 1. */
void listing_locate(const struct listing *listing, const char *at, uint32_t *line,
                    uint32_t *column);

/* Puts that place before the message. Returns false. */
bool listing_blame(const struct listing *listing, const char *at, struct error *err);
