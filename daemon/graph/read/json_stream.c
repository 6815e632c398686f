#include "daemon/graph/read/json_stream.h"

#include <glib.h>
#include <string.h>

struct cursor {
    const char *at, *end;
    struct error *err;
};

static bool accept(struct cursor *cursor, char mark)
{
    while (cursor->at < cursor->end && g_ascii_isspace(*cursor->at))
        cursor->at++;
    bool found = cursor->at < cursor->end && *cursor->at == mark;
    cursor->at += found;
    return found;
}

static bool expect(struct cursor *cursor, char mark)
{
    return accept(cursor, mark) || error_set(cursor->err, ERR_INPUT, "'%c' expected", mark);
}

static json_t *load_value(struct cursor *cursor)
{
    json_error_t fault;
    json_t *value =
        json_loadb(cursor->at, cursor->end - cursor->at,
                   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &fault);
    cursor->at += value ? fault.position : MAX(fault.position - 1, 0);
    if (!value)
        error_set(cursor->err, ERR_INPUT, "%s", fault.text);
    return value;
}

/* After the opening bracket. */
static json_t *visit_items(struct cursor *cursor, const struct json_stream *stream)
{
    for (size_t index = 0; !accept(cursor, ']'); index++) {
        json_auto_t *item = index == 0 || expect(cursor, ',') ? load_value(cursor) : NULL;
        if (!item)
            return NULL;
        stream->visit(item, index, stream->context);
    }
    return json_array();
}

static bool load_member(struct cursor *cursor, const struct json_stream *stream, json_t *object)
{
    json_auto_t *name = load_value(cursor);
    const char *key = json_string_value(name);
    if (name && (!key || json_object_get(object, key)))
        return error_set(cursor->err, ERR_INPUT, key ? "duplicate object key" : "key expected");
    if (!key || !expect(cursor, ':'))
        return false;
    bool streamed = strcmp(key, stream->key) == 0 && accept(cursor, '[');
    json_t *value = streamed ? visit_items(cursor, stream) : load_value(cursor);
    return json_object_set_new(object, key, value) == 0;
}

static bool load_object(struct cursor *cursor, const struct json_stream *stream, json_t *object)
{
    if (!expect(cursor, '{'))
        return false;
    for (bool first = true; !accept(cursor, '}'); first = false) {
        if (!(first || expect(cursor, ',')) || !load_member(cursor, stream, object))
            return false;
    }
    return (!accept(cursor, '\0') && cursor->at == cursor->end) ||
           error_set(cursor->err, ERR_INPUT, "end of file expected");
}

json_t *json_stream_load(const struct json_stream *stream, const char *text, size_t size,
                         struct error *err)
{
    struct cursor cursor = { text, text + size, err };
    json_auto_t *object = json_object();
    if (load_object(&cursor, stream, object))
        return json_incref(object);

    size_t line = 1, column = 1;
    for (const char *c = text; c < cursor.at; c++) {
        bool continues_character = (*c & 0xc0) == 0x80;
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + !continues_character;
    }
    error_prefix(err, "line %zu, column %zu", line, column);
    return NULL;
}
