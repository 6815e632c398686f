/* What both sides need to write a graph document, which graph.schema.json describes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum {
    GRAPH_DOCUMENT_VERSION = 1,
    GRAPH_MAX_NESTING = 64, /* of lists in an argument, and of an annotation's value */
};

/* JSON has no NaN or infinity: {"float": "nan"}, "inf" and "-inf" stand for them. */
json_t *float_to_json(double value);
bool float_from_json(const json_t *json, double *value);

/* Between those three words and their values. */
const char *nonfinite_name(double value);
bool nonfinite_value(const char *name, double *value);
