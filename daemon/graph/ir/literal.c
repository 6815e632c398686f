#include "daemon/graph/ir/literal.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void literal_write_integer(GString *out, int64_t value)
{
    char text[sizeof "-9223372036854775808"];
    g_string_append_len(out, text, g_snprintf(text, sizeof text, "%" PRId64, value));
}

void literal_write_float(GString *out, double value)
{
    if (!isfinite(value)) {
        g_string_append(out, nonfinite_name(value));
        return;
    }
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        g_snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    g_string_append(out, text);
    g_string_append(out, strpbrk(text, ".e") ? "" : ".0");
}

static size_t plain_length(const char *text, char quote)
{
    size_t length = 0;
    while (g_ascii_isprint(text[length]) && text[length] != quote && text[length] != '\\')
        length++;
    return length;
}

void literal_write_string(GString *out, const char *text)
{
    char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
    g_string_append_c(out, quote);
    for (;; text = g_utf8_next_char(text)) {
        size_t plain = plain_length(text, quote);
        g_string_append_len(out, text, plain);
        if (!*(text += plain))
            break;
        gunichar c = g_utf8_get_char(text);
        if (c == (gunichar)quote || c == '\\')
            g_string_append_printf(out, "\\%c", *text);
        else if (c == '\n' || c == '\t')
            g_string_append(out, c == '\n' ? "\\n" : "\\t");
        else if (g_unichar_isprint(c) && !g_unichar_isspace(c))
            g_string_append_unichar(out, c);
        else if (c <= 0xff)
            g_string_append_printf(out, "\\x%02x", c);
        else
            g_string_append_printf(out, c <= 0xffff ? "\\u%04x" : "\\U%08x", c);
    }
    g_string_append_c(out, quote);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void literal_write_object(GString *out, const json_t *object, bool sort_keys)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value)
    {
        g_ptr_array_add(keys, (char *)key);
    }
    if (sort_keys)
        g_ptr_array_sort(keys, compare_keys);

    g_string_append_c(out, '{');
    for (size_t i = 0; i < keys->len; i++) {
        g_string_append(out, i > 0 ? ", " : "");
        literal_write_string(out, keys->pdata[i]);
        g_string_append(out, ": ");
        literal_write_json(out, json_object_get(object, keys->pdata[i]), sort_keys);
    }
    g_string_append_c(out, '}');
}

void literal_write_json(GString *out, const json_t *value, bool sort_keys)
{
    double real;
    if (float_from_json(value, &real)) {
        literal_write_float(out, real);
    } else if (json_is_object(value)) {
        literal_write_object(out, value, sort_keys);
    } else if (json_is_array(value)) {
        g_string_append_c(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            g_string_append(out, i > 0 ? ", " : "");
            literal_write_json(out, json_array_get(value, i), sort_keys);
        }
        g_string_append_c(out, ']');
    } else if (json_is_string(value)) {
        literal_write_string(out, json_string_value(value));
    } else if (json_is_integer(value)) {
        literal_write_integer(out, json_integer_value(value));
    } else {
        g_string_append(out, json_is_true(value)    ? "True"
                             : json_is_false(value) ? "False"
                                                    : "None");
    }
}

bool literal_float(const struct expr *expr, double *value)
{
    if (expr_is(expr, EXPR_UNARY, "-") && expr_is(expr->items[0], EXPR_NAME, "inf"))
        return nonfinite_value("-inf", value);
    if (expr->kind == EXPR_NAME)
        return nonfinite_value(expr->text, value);
    *value = expr->real;
    return expr->kind == EXPR_FLOAT;
}

static json_t *sequence_to_json(const struct expr *expr)
{
    json_auto_t *array = json_array();
    for (size_t i = 0; i < expr->count; i++) {
        if (json_array_append_new(array, literal_to_json(expr->items[i])) != 0)
            return NULL;
    }
    return json_incref(array);
}

static json_t *dict_to_json(const struct expr *expr)
{
    json_auto_t *object = json_object();
    for (size_t i = 0; i < expr->count; i += 2) {
        json_auto_t *key = literal_to_json(expr->items[i]);
        if (!key)
            return NULL;
        g_autoptr(GString) name = g_string_new(json_string_value(key));
        if (!json_is_string(key))
            literal_write_json(name, key, false);
        if (json_object_set_new(object, name->str, literal_to_json(expr->items[i + 1])) != 0)
            return NULL;
    }
    return json_incref(object);
}

json_t *literal_to_json(const struct expr *expr)
{
    double real;
    if (literal_float(expr, &real))
        return float_to_json(real);
    switch (expr->kind) {
    case EXPR_INT:
        return json_integer(expr->integer);
    case EXPR_STRING:
        return json_string(expr->text);
    case EXPR_LIST:
    case EXPR_TUPLE:
        return sequence_to_json(expr);
    case EXPR_DICT:
        return dict_to_json(expr);
    default:
        if (expr_is(expr, EXPR_NAME, "True") || expr_is(expr, EXPR_NAME, "False"))
            return json_boolean(*expr->text == 'T');
        return expr_is(expr, EXPR_NAME, "None") ? json_null() : NULL;
    }
}
