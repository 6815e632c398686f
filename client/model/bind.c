#include "client/model/bind.h"

#include <string.h>

#include "client/run/frame.h"
#include "shared/memory.h"

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct weight *)left)->name, ((const struct weight *)right)->name);
}

/* Attributes that alias share a buffer, and must agree on where it starts. */
static bool bind_weight(struct artifact *artifact, const Pb__Tensor *tensor,
                        const struct weight *weight, struct error *err)
{
    if (!weight)
        return error_set(err, ERR_INPUT, "the model does not hold it");
    struct frame without_symbols = { .scalars = artifact->constants };
    struct layout given;
    struct placement planned;
    if (!frame_place(&without_symbols, tensor, &planned, err) ||
        !layout_of_tensor(&given, &weight->tensor, planned.layout.dtype, planned.layout.rank,
                          err) ||
        !frame_match_sizes(&without_symbols, tensor, &given, &planned, err))
        return false;

    struct contents *contents = &artifact->weights->buffers[tensor->buffer];
    contents->present = true;
    if (layout_is_empty(&given))
        return true;
    if (!layout_same_strides(&given, &planned.layout))
        return error_set(err, ERR_INPUT, "its strides are %s, but the graph has %s",
                         dimensions_text(given.strides, given.rank).text,
                         dimensions_text(planned.layout.strides, given.rank).text);
    const char *base = tensor_first_element(&weight->tensor) - planned.offset;
    if (contents->data && contents->data != base)
        return error_set(err, ERR_INPUT, "it does not share memory as the graph says");
    contents->data = base;
    if (planned.end > contents->size)
        contents->size = planned.end;
    return true;
}

static bool check_arguments(const struct artifact *artifact, struct error *err)
{
    const Pb__Plan *plan = artifact->plan;
    for (size_t i = 0; i < plan->n_inputs; i++) {
        const Pb__Operand *input = plan->inputs[i];
        if (input->kind == PB__OPERAND__KIND__TENSOR && !artifact_attribute(artifact, i) &&
            artifact->weights->buffers[plan->tensors[input->index]->buffer].present)
            return error_set(err, ERR_INPUT, "the argument %s shares memory with a weight",
                             artifact->nodes[input->node].name);
    }
    return true;
}

bool artifact_bind_weights(struct artifact *artifact, const compiled_model *model,
                           struct error *err)
{
    size_t count = model->weight_count;
    AUTO_FREE struct weight *sorted = calloc(count + 1, sizeof *sorted);
    if (!allocated(sorted, err) || !artifact_start_weights(artifact, model->owner, err))
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = model->weights[i];
    qsort(sorted, count, sizeof *sorted, compare_names);

    const Pb__Plan *plan = artifact->plan;
    for (size_t i = 0; i < plan->n_inputs; i++) {
        struct weight wanted = { .name = (char *)artifact_attribute(artifact, i) };
        if (wanted.name &&
            !bind_weight(artifact, plan->tensors[plan->inputs[i]->index],
                         bsearch(&wanted, sorted, count, sizeof wanted, compare_names), err))
            return error_prefix(err, "weight %s", wanted.name);
    }
    return check_arguments(artifact, err);
}
