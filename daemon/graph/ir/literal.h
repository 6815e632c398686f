/* Python's literals, written as repr() writes them, and as JSON. */
#pragma once

#include "daemon/graph/ir/python.h"
#include "proto/document.h"

void literal_write_integer(GString *out, int64_t value);
void literal_write_float(GString *out, double value);
void literal_write_string(GString *out, const char *text);
void literal_write_json(GString *out, const json_t *value, bool sort_keys);
void literal_write_object(GString *out, const json_t *object, bool sort_keys);

/* Of a float, "inf", "-inf" or "nan". */
bool literal_float(const struct expr *expr, double *value);

/* Null unless `expr` is made of literals alone. */
json_t *literal_to_json(const struct expr *expr);
