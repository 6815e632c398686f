/* Prints the op table as JSON, for the manual and for the tests that hold it against PyTorch. */
#include <jansson.h>
#include <stdio.h>

#include "daemon/graph/ops/table/table.h"

static json_t *describe(const struct op *op)
{
    json_t *parameters = op->any_arguments ? NULL : json_array();
    for (size_t i = 0; i < op->parameter_count; i++) {
        const struct op_parameter *parameter = &op->parameters[i];
        json_array_append_new(parameters,
                              json_pack("[s, b, b]", parameter->name,
                                        parameter->default_value != NULL, parameter->keyword_only));
    }
    return json_pack("{s:s, s:s?, s:b, s:b, s:o?}", "target", op->target, "host", op->def->host,
                     "defined", op->formula || op->def->lower, "twin", op->twin, "parameters",
                     parameters);
}

int main(void)
{
    json_t *ops = json_array();
    for (size_t i = 0; i < op_table()->ops->len; i++) {
        const struct op *op = op_table()->ops->pdata[i];
        if (!op->helper)
            json_array_append_new(ops, describe(op));
    }
    int status = json_dumpf(ops, stdout, 0);
    json_decref(ops);
    return status != 0;
}
