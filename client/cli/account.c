#include "client/cli/account.h"

#include <glib.h>

#include "client/run/provenance.h"
#include "proto/protocol.h"

json_t *account_hashes(const struct artifact *artifact)
{
    return json_pack("{s:s, s:s}", "graph_hash", artifact->message->graph_hash, "metadata_hash",
                     artifact->message->metadata_hash);
}

json_t *account_annotations(const struct artifact *artifact, uint32_t node)
{
    json_t *annotations = json_loads(artifact->nodes[node].annotations, JSON_ALLOW_NUL, NULL);
    return annotations ? annotations : json_object();
}

json_t *account_trace(const Pb__Trace *trace)
{
    json_t *source = trace->file ? json_pack("{s:s, s:I, s:s?}", "file", trace->file, "line",
                                             (json_int_t)trace->line, "code", trace->code)
                                 : NULL;
    return json_pack("{s:s, s:o*}", "stack_trace", trace->text, "source", source);
}

json_t *account_node(const struct artifact *artifact, uint32_t node)
{
    const Pb__Origin *origin = artifact->message->nodes[node];
    json_t *account =
        json_pack("{s:s, s:s, s:s, s:s, s:o, s:n, s:o?}", "name", origin->name, "op", origin->op,
                  "target", origin->target, "statement", origin->statement, "annotations",
                  account_annotations(artifact, node), "stack_trace", "seq_nr",
                  origin->has_seq_nr ? json_integer(origin->seq_nr) : NULL);
    if (origin->backward)
        json_object_set_new(account, "backward", json_true());
    if (origin->has_trace)
        json_object_update_new(account, account_trace(artifact->message->traces[origin->trace]));
    return account;
}

static const Pb__Kernel *kernel_of(const struct artifact *artifact, size_t step)
{
    const Pb__Step__Call *call = artifact->plan->steps[step]->call;
    return call ? artifact->plan->kernels[call->kernel] : NULL;
}

json_t *account_step(const struct artifact *artifact, size_t step)
{
    static const char *const kinds[] = {
        [COMPILED_STEP_KERNEL] = "kernel",
        [COMPILED_STEP_HOST] = "host",
        [COMPILED_STEP_SCALAR] = "scalar",
    };
    const compiled_step *described = &artifact->steps[step];
    const Pb__Kernel *kernel = kernel_of(artifact, step);
    json_t *account = json_pack("{s:I, s:s, s:s, s:I}", "step", (json_int_t)described->line, "kind",
                                kinds[described->kind], "name", described->name, "region",
                                (json_int_t)described->region);
    if (described->once)
        json_object_set_new(account, "once", json_true());
    if (kernel) {
        json_object_set_new(
            account, "file",
            json_sprintf(UNIT_NAME_FORMAT, artifact->message->metadata_hash, kernel->unit));
        json_object_set_new(account, "unit", json_integer(kernel->unit));
        json_object_set_new(account, "first_line", json_integer(kernel->first_line));
        json_object_set_new(account, "last_line", json_integer(kernel->last_line));
    }
    return account;
}

json_t *account_lines(const struct artifact *artifact, size_t step, size_t position)
{
    const Pb__Kernel *kernel = kernel_of(artifact, step);
    json_t *lines = json_array();
    for (size_t i = 0; kernel && i < kernel->n_lines; i++) {
        if (line_has_origin(kernel->lines[i], position))
            json_array_append_new(lines, json_integer(kernel->lines[i]->line));
    }
    return lines;
}

json_t *account_units(const struct artifact *artifact)
{
    json_t *units = json_array();
    for (size_t i = 0; i < artifact->plan->n_units; i++) {
        json_t *lines = json_array();
        for (const char *line = artifact->plan->units[i]; *line;) {
            size_t length = strcspn(line, "\n");
            json_array_append_new(lines, json_stringn(line, length));
            line += length + (line[length] == '\n');
        }
        json_array_append_new(units, lines);
    }
    return units;
}

char *annotation_text(const char *key, const json_t *value)
{
    AUTO_FREE char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    return g_strconcat(key, "=", json_is_string(value) ? json_string_value(value) : dumped, NULL);
}
