#include "daemon/graph/read/json_slice.h"

#include <string.h>

static const char *skip_spaces(const char *at, const char *end)
{
    while (at < end && g_ascii_isspace(*at))
        at++;
    return at;
}

/* From its opening quote. This and the next two give null if the text ends too soon. */
static const char *skip_string(const char *at, const char *end)
{
    while ((at = memchr(at + 1, '"', end - (at + 1)))) {
        const char *escapes = at;
        while (escapes[-1] == '\\')
            escapes--;
        if ((at - escapes) % 2 == 0)
            return at + 1;
    }
    return NULL;
}

static const char *skip_brackets(const char *at, const char *end)
{
    for (size_t depth = 0; at && at < end;) {
        char mark = *at;
        at = mark == '"' ? skip_string(at, end) : at + 1;
        depth += mark == '{' || mark == '[';
        if ((mark == '}' || mark == ']') && --depth == 0)
            return at;
    }
    return NULL;
}

static const char *skip_value(const char *at, const char *end)
{
    if (at == end)
        return NULL;
    if (*at == '"')
        return skip_string(at, end);
    if (*at == '{' || *at == '[')
        return skip_brackets(at, end);
    const char *start = at;
    while (at < end && (g_ascii_isalnum(*at) || *at == '+' || *at == '-' || *at == '.'))
        at++;
    return at > start ? at : NULL;
}

static bool split(struct json_slice whole, bool is_object, GArray *parts)
{
    const char *end = whole.start + whole.size, *at = skip_spaces(whole.start, end);
    char closing = is_object ? '}' : ']';
    if (at == end || *at != (is_object ? '{' : '['))
        return false;
    at = skip_spaces(at + 1, end);
    for (bool more = at == end || *at != closing; more;) {
        const char *after = skip_value(at, end);
        if (!after)
            return false;
        struct json_slice part = { at, after - at };
        g_array_append_val(parts, part);
        bool is_key = is_object && parts->len % 2 == 1;
        at = skip_spaces(after, end);
        more = at < end && *at == (is_key ? ':' : ',');
        if (is_key && !more)
            return false;
        at = skip_spaces(at + more, end);
    }
    return at < end && *at == closing && skip_spaces(at + 1, end) == end;
}

static GArray *parts_of(struct json_slice whole, bool is_object, struct error *err)
{
    g_autoptr(GArray) parts = g_array_sized_new(false, false, sizeof(struct json_slice), 16);
    if (whole.start && split(whole, is_object, parts))
        return g_steal_pointer(&parts);
    error_set(err, ERR_INPUT, "expected a whole JSON %s", is_object ? "object" : "array");
    return NULL;
}

GArray *json_slice_items(struct json_slice array, struct error *err)
{
    return parts_of(array, false, err);
}

GArray *json_slice_members(struct json_slice object, struct error *err)
{
    return parts_of(object, true, err);
}

bool json_slice_pick(struct json_slice object, const char *const *keys, struct json_slice *values,
                     struct error *err)
{
    g_autoptr(GArray) members = json_slice_members(object, err);
    for (size_t k = 0; keys[k]; k++) {
        size_t length = strlen(keys[k]);
        values[k] = (struct json_slice){ 0 };
        for (size_t i = 0; members && i < members->len; i += 2) {
            const struct json_slice *key = &g_array_index(members, struct json_slice, i);
            if (key->size == length + 2 && memcmp(key->start + 1, keys[k], length) == 0)
                values[k] = key[1];
        }
    }
    return members != NULL;
}

json_t *json_slice_load(struct json_slice value, struct error *err)
{
    json_error_t fault;
    json_t *json =
        value.start ? json_loadb(value.start, value.size, JSON_DECODE_ANY, &fault) : json_null();
    if (!json)
        error_set(err, ERR_INPUT, "%s", fault.text);
    return json;
}

GHashTable *json_slice_table_new(void)
{
    return g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
}

void *json_slice_lookup(GHashTable *table, struct json_slice key)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(key.start, key.size);
    return g_hash_table_lookup(table, bytes);
}

void json_slice_insert(GHashTable *table, struct json_slice key, const void *value)
{
    g_hash_table_insert(table, g_bytes_new_static(key.start, key.size), (void *)value);
}
