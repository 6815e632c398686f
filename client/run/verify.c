#include "client/run/verify.h"

#include <string.h>

#include "client/run/scalars.h"
#include "proto/protocol.h"
#include "shared/dtype.h"
#include "shared/memory.h"
#include "shared/scope.h"

/* Both are walked by recursion. */
enum {
    MAX_SCALAR_DEPTH = 10000,
    MAX_LIST_DEPTH = 32,
};

struct verifier {
    const Pb__Plan *plan;
    size_t node_count;
    bool *is_real;
};

static bool all_below(const uint32_t *indexes, size_t count, size_t limit)
{
    for (size_t i = 0; i < count; i++) {
        if (indexes[i] >= limit)
            return false;
    }
    return true;
}

static bool are_integers(const struct verifier *v, const uint32_t *scalars, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (scalars[i] >= v->plan->n_scalars || v->is_real[scalars[i]])
            return false;
    }
    return true;
}

static bool scalars_are_sound(const struct verifier *v, unsigned *depths)
{
    for (size_t i = 0; i < v->plan->n_scalars; i++) {
        const Pb__Scalar *scalar = v->plan->scalars[i];
        if ((unsigned)scalar->op > PB__SCALAR__OP__ROUND)
            return false;
        const uint32_t operands[] = { scalar->left, scalar->right };
        for (int k = 0; k < scalar_operand_count(scalar->op); k++) {
            if (operands[k] >= i || depths[operands[k]] == MAX_SCALAR_DEPTH)
                return false;
            if (depths[operands[k]] >= depths[i])
                depths[i] = depths[operands[k]] + 1;
        }
        v->is_real[i] = scalar_gives_real(scalar, v->is_real);
    }
    return true;
}

static bool tensor_is_sound(const struct verifier *v, const Pb__Tensor *tensor)
{
    return tensor->buffer < v->plan->n_buffers && dtype_def(tensor->dtype) &&
           tensor->n_sizes <= PLAN_MAX_RANK && tensor->n_strides == tensor->n_sizes &&
           are_integers(v, tensor->sizes, tensor->n_sizes) &&
           are_integers(v, tensor->strides, tensor->n_strides) &&
           are_integers(v, &tensor->offset, tensor->has_offset);
}

static bool buffer_is_sound(const struct verifier *v, size_t index)
{
    const Pb__Buffer *buffer = v->plan->buffers[index];
    return buffer->tensor < v->plan->n_tensors &&
           v->plan->tensors[buffer->tensor]->buffer == index &&
           all_below(&buffer->node, buffer->has_node, v->node_count);
}

static bool operand_is_sound(const struct verifier *v, const Pb__Operand *operand, int depth)
{
    if (operand->n_items > 0 && operand->kind != PB__OPERAND__KIND__LIST)
        return false;
    switch (operand->kind) {
    case PB__OPERAND__KIND__NONE:
        return true;
    case PB__OPERAND__KIND__TENSOR:
        return operand->index < v->plan->n_tensors;
    case PB__OPERAND__KIND__NUMBER:
        return operand->index < v->plan->n_scalars;
    case PB__OPERAND__KIND__BOOLEAN:
        return are_integers(v, &operand->index, 1);
    case PB__OPERAND__KIND__DTYPE:
        return dtype_def(operand->index) != NULL;
    case PB__OPERAND__KIND__LIST:
        for (size_t i = 0; i < operand->n_items; i++) {
            if (depth == MAX_LIST_DEPTH || !operand_is_sound(v, operand->items[i], depth + 1))
                return false;
        }
        return true;
    default:
        return (unsigned)operand->kind <= PB__OPERAND__KIND__MEMORY_FORMAT && operand->text;
    }
}

/* Inputs, outputs and results are tensors or numbers. */
static bool ports_are_sound(const struct verifier *v, Pb__Operand *const *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if ((unsigned)ports[i]->kind > PB__OPERAND__KIND__BOOLEAN ||
            !operand_is_sound(v, ports[i], 0) ||
            !all_below(&ports[i]->node, ports[i]->has_node, v->node_count))
            return false;
    }
    return true;
}

static bool call_is_sound(const struct verifier *v, const Pb__Step__Call *call)
{
    const Pb__Plan *plan = v->plan;
    return call->kernel < plan->n_kernels &&
           all_below(call->reads, call->n_reads, plan->n_tensors) &&
           all_below(call->writes, call->n_writes, plan->n_tensors) &&
           all_below(call->scalars, call->n_scalars, plan->n_scalars) &&
           are_integers(v, &call->items, 1) && are_integers(v, &call->work, 1) &&
           are_integers(v, &call->scratch, call->has_scratch) &&
           are_integers(v, &call->grain, call->has_grain);
}

static bool host_is_sound(const struct verifier *v, const Pb__Step__Host *host)
{
    for (size_t i = 0; i < host->n_arguments; i++) {
        if (!operand_is_sound(v, host->arguments[i], 0))
            return false;
    }
    return ports_are_sound(v, host->results, host->n_results) &&
           all_below(host->writes, host->n_writes, v->plan->n_tensors);
}

static bool step_is_sound(const struct verifier *v, size_t index)
{
    const Pb__Plan *plan = v->plan;
    const Pb__Step *step = plan->steps[index];
    if (!!step->call + !!step->host + !!step->item + !!step->check != 1 ||
        step->region >= plan->n_regions ||
        (index > 0 && step->region < plan->steps[index - 1]->region) ||
        !all_below(step->origins, step->n_origins, v->node_count))
        return false;
    if (step->call)
        return call_is_sound(v, step->call);
    if (step->host)
        return host_is_sound(v, step->host);
    if (step->item)
        return step->item->tensor < plan->n_tensors && step->item->scalar < plan->n_scalars;
    return are_integers(v, &step->check->condition, 1);
}

/* Hashes and symbols become names of files and functions. */
static bool is_identifier(const char *text)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    return text && *text && text[strspn(text, allowed)] == '\0';
}

static bool unsound(struct error *err, const char *table, size_t index)
{
    return error_set(err, ERR_INPUT, "the artifact is damaged at %s %zu", table, index);
}

bool artifact_verify(const Pb__Artifact *artifact, bool *is_real, struct error *err)
{
    const Pb__Plan *plan = artifact->plan;
    struct verifier v = { plan, artifact->n_nodes, is_real };
    if (!is_identifier(artifact->graph_hash) || !is_identifier(artifact->metadata_hash))
        return error_set(err, ERR_INPUT, "the artifact's hashes are damaged");
    AUTO_FREE unsigned *depths = calloc(plan->n_scalars + 1, sizeof *depths);
    if (!allocated(depths, err))
        return false;
    if (!scalars_are_sound(&v, depths))
        return error_set(err, ERR_INPUT, "the artifact's sizes are damaged or nested too deeply");
    for (size_t i = 0; i < artifact->n_nodes; i++) {
        const Pb__Origin *origin = artifact->nodes[i];
        if (!all_below(&origin->trace, origin->has_trace, artifact->n_traces) ||
            !all_below(&origin->annotations, origin->has_annotations, artifact->n_annotations))
            return unsound(err, "node", i);
    }
    for (size_t i = 0; i < plan->n_tensors; i++) {
        if (!tensor_is_sound(&v, plan->tensors[i]))
            return unsound(err, "tensor", i);
    }
    for (size_t i = 0; i < plan->n_buffers; i++) {
        if (!buffer_is_sound(&v, i))
            return unsound(err, "buffer", i);
    }
    for (size_t i = 0; i < plan->n_kernels; i++) {
        if (plan->kernels[i]->unit >= plan->n_units || !is_identifier(plan->kernels[i]->symbol))
            return unsound(err, "kernel", i);
    }
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (!step_is_sound(&v, i))
            return unsound(err, "step", i);
    }
    if (!ports_are_sound(&v, plan->inputs, plan->n_inputs) ||
        !ports_are_sound(&v, plan->outputs, plan->n_outputs))
        return error_set(err, ERR_INPUT, "the artifact's inputs or outputs are damaged");
    return true;
}
