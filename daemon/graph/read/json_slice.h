/* Finds where the parts of a JSON text lie, so that a reader can pass over some and load a repeated
 * one once. This only matches brackets and quotes; Jansson reads and checks whatever is used. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "shared/error.h"

/* One value. `start` is null for a member that is absent. */
struct json_slice {
    const char *start;
    size_t size;
};

/* Arrays of struct json_slice: an array's items, and each key of an object followed by its value.
 */
GArray *json_slice_items(struct json_slice array, struct error *err);
GArray *json_slice_members(struct json_slice object, struct error *err);

/* Sets a value for each of the keys, which end in null and need no escapes. */
bool json_slice_pick(struct json_slice object, const char *const *keys, struct json_slice *values,
                     struct error *err);

/* JSON's null for an absent member. */
json_t *json_slice_load(struct json_slice value, struct error *err);

/* A table whose keys are the bytes of slices. It does not copy them. */
GHashTable *json_slice_table_new(void);
void *json_slice_lookup(GHashTable *table, struct json_slice key);
void json_slice_insert(GHashTable *table, struct json_slice key, const void *value);
