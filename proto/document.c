#include "proto/document.h"

#include <math.h>
#include <string.h>

const char *nonfinite_name(double value)
{
    return isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

bool nonfinite_value(const char *name, double *value)
{
    *value = *name == 'n' ? NAN : *name == '-' ? -INFINITY : INFINITY;
    return strcmp(name, nonfinite_name(*value)) == 0;
}

json_t *float_to_json(double value)
{
    return isfinite(value) ? json_real(value) : json_pack("{ss}", "float", nonfinite_name(value));
}

bool float_from_json(const json_t *json, double *value)
{
    const char *name = json_string_value(json_object_get(json, "float"));
    if (name && json_object_size(json) == 1)
        return nonfinite_value(name, value);
    *value = json_real_value(json);
    return json_is_real(json);
}
