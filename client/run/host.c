/* Host ops: lends a step's arguments to a product or the callback, and takes in its results.
 *
 * A result stays where the host put it whenever it has the planned layout. */
#include <string.h>

#include "client/run/frame.h"
#include "shared/memory.h"

struct host_call {
    compiled_call call; /* first, so that compiled_call_allocate can find the rest */
    struct frame *frame;
    const Pb__Step__Host *host;
    size_t step;

    /* The arguments with their lists' items, then the results; and the tensors' arrays. */
    compiled_value *values;
    struct placement *placements;
    size_t value_count, placement_count;
    struct placement *result_placements;
};

static void count_operands(Pb__Operand *const *operands, size_t count, size_t *values,
                           size_t *tensors)
{
    *values += count;
    for (size_t i = 0; i < count; i++) {
        *tensors += operands[i]->kind == PB__OPERAND__KIND__TENSOR;
        count_operands(operands[i]->items, operands[i]->n_items, values, tensors);
    }
}

static compiled_value *lend_all(struct host_call *hc, Pb__Operand *const *operands, size_t count,
                                struct error *err);

static bool lend(struct host_call *hc, const Pb__Operand *operand, compiled_value *value,
                 struct error *err)
{
    *value = (compiled_value){
        .kind = operand_kind(hc->frame->program->artifact, operand->kind, operand->index),
        .keyword = operand->keyword,
        .text = operand->text,
        .count = operand->n_items,
    };
    switch (operand->kind) {
    case PB__OPERAND__KIND__TENSOR:
        return frame_tensor(hc->frame, operand->index, &hc->placements[hc->placement_count++],
                            value, err);
    case PB__OPERAND__KIND__NUMBER:
    case PB__OPERAND__KIND__BOOLEAN:
        return frame_number(hc->frame, operand->index, value, err);
    case PB__OPERAND__KIND__LIST:
        value->items = lend_all(hc, operand->items, operand->n_items, err);
        return value->items != NULL;
    case PB__OPERAND__KIND__DTYPE:
        value->integer = operand->index;
        value->tensor.dtype = dtype_to_dlpack(dtype_def(operand->index));
        return true;
    default:
        return true;
    }
}

static compiled_value *lend_all(struct host_call *hc, Pb__Operand *const *operands, size_t count,
                                struct error *err)
{
    compiled_value *values = hc->values + hc->value_count;
    hc->value_count += count;
    for (size_t i = 0; i < count; i++) {
        if (!lend(hc, operands[i], &values[i], err))
            return NULL;
    }
    return values;
}

static const Pb__Tensor *result_tensor(const struct host_call *hc, size_t result)
{
    const Pb__Operand *operand = hc->host->results[result];
    return operand->kind == PB__OPERAND__KIND__TENSOR ? hc->frame->plan->tensors[operand->index]
                                                      : NULL;
}

static void describe_result(struct host_call *hc, size_t result)
{
    const Pb__Operand *operand = hc->host->results[result];
    const Pb__Tensor *tensor = result_tensor(hc, result);
    compiled_value *value = &hc->call.results[result];
    *value = (compiled_value){
        .kind = operand_kind(hc->frame->program->artifact, operand->kind, operand->index),
    };
    if (!tensor)
        return;
    struct layout *layout = &hc->result_placements[result].layout;
    layout->dtype = dtype_def(tensor->dtype);
    layout->rank = tensor->n_sizes;
    for (int d = 0; d < layout->rank; d++) {
        layout->sizes[d] = layout->strides[d] = COMPILED_UNKNOWN;
        scalars_get(&hc->frame->scalars, tensor->sizes[d], &layout->sizes[d], NULL);
        scalars_get(&hc->frame->scalars, tensor->strides[d], &layout->strides[d], NULL);
    }
    value->tensor = layout_to_tensor(layout, NULL, 0);
}

bool compiled_call_allocate(compiled_call *call, size_t result, const int64_t *shape,
                            compiled_error *error)
{
    struct host_call *hc = (struct host_call *)call;
    struct error unwanted, *err = error ? own_error(error) : &unwanted;
    const Pb__Tensor *tensor = result < call->result_count ? result_tensor(hc, result) : NULL;
    if (!tensor)
        return error_set(err, ERR_USAGE, "result %zu is not a tensor", result);
    struct placement *placement = &hc->result_placements[result];
    if (shape) {
        struct layout given = { .dtype = dtype_def(tensor->dtype), .rank = tensor->n_sizes };
        for (int d = 0; d < given.rank; d++)
            given.sizes[d] = shape[d];
        layout_make_contiguous(&given);
        if (!frame_match_sizes(hc->frame, tensor, &given, placement, err))
            return error_prefix(err, "result %zu", result);
    }
    return frame_tensor(hc->frame, hc->host->results[result]->index, placement,
                        &call->results[result], err);
}

struct alias_search {
    const struct frame *frame;
    uintptr_t address;
    uint32_t buffer;
};

static void find_alias(uint32_t tensor, bool written, void *context)
{
    (void)written;
    struct alias_search *search = context;
    uint32_t buffer = search->frame->plan->tensors[tensor]->buffer;
    const struct slot *slot = &search->frame->slots[buffer];
    if (slot->present && search->address - (uintptr_t)slot->base < slot->size)
        search->buffer = buffer;
}

static bool written_later(const struct host_call *hc, uint32_t buffer)
{
    uint32_t step = hc->frame->program->uses[buffer].last_write;
    return step != NO_INDEX && step > hc->step;
}

static bool copy_result(struct host_call *hc, size_t result, const struct layout *given,
                        struct error *err)
{
    struct placement planned;
    compiled_value to;
    if (!frame_tensor(hc->frame, hc->host->results[result]->index, &planned, &to, err))
        return false;
    char *from = tensor_first_element(&hc->call.results[result].tensor);
    if (from != tensor_first_element(&to.tensor))
        layout_copy(tensor_first_element(&to.tensor), &planned.layout, from, given);
    return true;
}

/* A graph does not show whether a custom op writes or views its arguments, and is compiled as if it
 * did neither. */
static bool is_checked(const struct host_call *hc)
{
    const char *target = hc->call.step->name;
    return !hc->frame->host->trusts_ops && strncmp(target, "aten.", strlen("aten.")) != 0 &&
           strncmp(target, "_c10d_functional.", strlen("_c10d_functional.")) != 0 &&
           strncmp(target, "prims.", strlen("prims.")) != 0;
}

/* Some ops give None where their fakes have a tensor. That can be passed on, but not read. */
static bool may_be_omitted(const struct host_call *hc, uint32_t buffer)
{
    const struct buffer_use *use = &hc->frame->program->uses[buffer];
    return hc->frame->host->trusts_ops && use->output >= 0 && use->last_use == hc->step;
}

/* The plan takes a result to be memory of its own. One that views an argument can stay there only
 * while neither is written, and must keep the argument alive. */
static bool take_tensor(struct host_call *hc, size_t result, struct error *err)
{
    struct frame *frame = hc->frame;
    const Pb__Tensor *tensor = result_tensor(hc, result);
    compiled_value *value = &hc->call.results[result];
    struct layout given;
    struct placement planned;
    if (value->kind == COMPILED_NONE && may_be_omitted(hc, tensor->buffer))
        return frame->slots[tensor->buffer].omitted = true;
    if (value->kind != COMPILED_TENSOR)
        return error_set(err, ERR_INPUT, "it is not a tensor");
    if (!layout_of_tensor(&given, &value->tensor, dtype_def(tensor->dtype), tensor->n_sizes, err) ||
        !frame_match_sizes(frame, tensor, &given, &planned, err))
        return false;

    char *first = tensor_first_element(&value->tensor);
    struct alias_search search = { frame, (uintptr_t)first, NO_INDEX };
    step_visit_tensors(frame->plan->steps[hc->step], find_alias, &search);
    bool aliased = search.buffer != NO_INDEX;
    if (aliased && search.buffer != tensor->buffer && is_checked(hc))
        return error_set(err, ERR_INPUT,
                         "it is a view of an argument, which the graph does not show, so writes "
                         "would not reach both; return a copy");
    bool lasts = aliased ? !written_later(hc, search.buffer) && !written_later(hc, tensor->buffer)
                         : value->release != NULL;
    struct slot *slot = &frame->slots[tensor->buffer];
    const struct buffer_use *uses = frame->program->uses;
    bool involves_kept = uses[tensor->buffer].kept || (aliased && uses[search.buffer].kept);
    if (slot->present || !lasts || involves_kept || planned.offset != 0 ||
        !layout_same_strides(&given, &planned.layout))
        return copy_result(hc, result, &given, err);

    struct storage *storage, *parent = aliased ? frame->slots[search.buffer].storage : NULL;
    if (!storage_adopt(&storage, value, parent, err))
        return false;
    *slot = (struct slot){
        .base = first,
        .size = planned.end,
        .storage = storage,
        .owner = value->owner,
        .present = true,
    };
    return true;
}

static bool take_results(struct host_call *hc, struct error *err)
{
    for (size_t i = 0; i < hc->call.result_count; i++) {
        const Pb__Operand *result = hc->host->results[i];
        bool taken =
            result->kind == PB__OPERAND__KIND__NONE ||
            (result->kind == PB__OPERAND__KIND__TENSOR
                 ? take_tensor(hc, i, err)
                 : frame_match_number(hc->frame, result->index, &hc->call.results[i], err));
        if (!taken)
            return error_prefix(err, "result %zu", i);
    }
    return true;
}

/* The bytes of a step's arguments, one after the other. */
struct snapshot {
    struct frame *frame;
    enum {
        MEASURE,
        SAVE,
        COMPARE
    } action;
    char *bytes;
    size_t size;
    bool differs;
};

static void visit_argument(uint32_t index, bool written, void *context)
{
    struct snapshot *snapshot = context;
    const Pb__Tensor *tensor = snapshot->frame->plan->tensors[index];
    struct placement placed;
    if (written || !frame_place(snapshot->frame, tensor, &placed, NULL) ||
        placed.end == placed.offset)
        return;
    const char *first = snapshot->frame->slots[tensor->buffer].base + placed.offset;
    size_t size = placed.end - placed.offset;
    if (snapshot->action == SAVE)
        memcpy(snapshot->bytes + snapshot->size, first, size);
    else if (snapshot->action == COMPARE)
        snapshot->differs |= memcmp(snapshot->bytes + snapshot->size, first, size) != 0;
    snapshot->size += size;
}

static struct snapshot visit_arguments(const struct host_call *hc, struct snapshot snapshot)
{
    snapshot.frame = hc->frame;
    step_visit_tensors(hc->frame->plan->steps[hc->step], visit_argument, &snapshot);
    return snapshot;
}

static bool call_back(struct host_call *hc, struct error *err)
{
    const compiled_host *host = hc->frame->host;
    clear_for_host(err);
    return host->call(host->context, &hc->call, public_error(err)) || host_failed(err, "callback");
}

static bool call_back_checked(struct host_call *hc, struct error *err)
{
    size_t size = visit_arguments(hc, (struct snapshot){ .action = MEASURE }).size;
    AUTO_STORAGE struct storage *saved = storage_allocate(hc->frame->pool, size, err);
    if (!saved)
        return false;
    visit_arguments(hc, (struct snapshot){ .action = SAVE, .bytes = saved->data });
    if (!call_back(hc, err))
        return false;
    return !visit_arguments(hc, (struct snapshot){ .action = COMPARE, .bytes = saved->data })
                .differs ||
           error_set(err, ERR_INPUT,
                     "it changed an argument, which the graph does not show; take the graph from "
                     "run_decompositions() or TORCH_LOGS=aot_graphs, where it is "
                     "auto_functionalized");
}

static bool dispatch(struct host_call *hc, struct error *err)
{
    const compiled_host *host = hc->frame->host;
    const struct product_form *form = hc->frame->program->code->products[hc->step];
    if (form && !(host->call && host->calls_products))
        return matmul_run(form, hc->frame, &hc->call, err);
    if (!host->call)
        return error_set(err, ERR_INPUT,
                         "it is a host op, and no callback is registered to run it");
    return is_checked(hc) ? call_back_checked(hc, err) : call_back(hc, err);
}

bool frame_call_host(struct frame *frame, size_t step, struct error *err)
{
    const Pb__Step__Host *host = frame->plan->steps[step]->host;
    size_t values = 0, tensors = 0;
    count_operands(host->arguments, host->n_arguments, &values, &tensors);
    size_t values_size = (values + host->n_results) * sizeof(compiled_value);
    AUTO_FREE char *memory =
        malloc(values_size + (tensors + host->n_results) * sizeof(struct placement) + 1);
    if (!allocated(memory, err))
        return false;
    struct host_call hc = {
        .call = { frame->step, .argument_count = host->n_arguments,
                  .results = (compiled_value *)memory + values, .result_count = host->n_results },
        .frame = frame,
        .host = host,
        .step = step,
        .values = (compiled_value *)memory,
        .placements = (struct placement *)(memory + values_size),
        .result_placements = (struct placement *)(memory + values_size) + tensors,
    };
    if (!(hc.call.arguments = lend_all(&hc, host->arguments, host->n_arguments, err)))
        return false;
    for (size_t i = 0; i < host->n_results; i++)
        describe_result(&hc, i);

    bool done = dispatch(&hc, err) && take_results(&hc, err);
    for (size_t i = 0; i < host->n_results; i++)
        compiled_value_release(&hc.call.results[i]);
    return done;
}
