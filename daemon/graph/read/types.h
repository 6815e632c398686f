/* Reads printed types, and SymPy's expressions as str() or srepr() writes them. */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "daemon/graph/ir/python.h"

struct type_reader;

/* Lives as long as the graph. */
struct type_reader *type_reader_new(struct graph *graph);

/* Reads what type_text() writes. On failure, `*fault` is an offset into `text`. */
const struct type *type_read(struct type_reader *reader, const char *text, bool of_input,
                             size_t *fault, struct error *err);

/* Reads an integer expression. An integer that comes from floats becomes an unbacked symbol. */
const struct size *size_read(struct type_reader *reader, const struct expr *expr,
                             struct error *err);
