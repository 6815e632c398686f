/* Reads a JSON object that has one long array, an item at a time.
 *
 * As a tree the array would take ten times the memory of its text. Jansson reads every key and
 * value; this only steps over the punctuation between them. */
#pragma once

#include <jansson.h>

#include "shared/error.h"

struct json_stream {
    const char *key; /* of the array */
    void (*visit)(json_t *item, size_t index, void *context);
    void *context;
};

/* The object, with that array left empty. An error starts with a line and a column. */
json_t *json_stream_load(const struct json_stream *stream, const char *text, size_t size,
                         struct error *err);
