/* Runs a program's steps in order. */
#include "client/run/once.h"
#include "shared/memory.h"

static bool blame_step(const struct frame *frame, const Pb__Step *step, size_t origin,
                       struct error *err)
{
    if (origin < step->n_origins)
        return artifact_blame(frame->program->artifact, step->origins[origin], err);
    return error_prefix(err, "%s", frame->step->name);
}

/* A step's last origin is the node whose value it makes. */
static bool blame_last(const struct frame *frame, const Pb__Step *step, struct error *err)
{
    return blame_step(frame, step, step->n_origins - 1, err);
}

static bool gather_arguments(struct frame *frame, const Pb__Step__Call *call, struct launch *launch,
                             struct error *err)
{
    int64_t *scalars = frame->arguments;
    void **data = (void **)(scalars + call->n_scalars);
    launch->scalars = scalars;
    launch->data = data;
    for (size_t i = 0; i < call->n_scalars; i++) {
        if (!scalars_get(&frame->scalars, call->scalars[i], scalars++, err))
            return false;
    }
    for (size_t i = 0; i < call->n_reads; i++) {
        if (!frame_address(frame, call->reads[i], data++, err))
            return false;
    }
    for (size_t i = 0; i < call->n_writes; i++) {
        if (!frame_address(frame, call->writes[i], data++, err))
            return false;
    }
    return true;
}

static bool prepare_launch(struct frame *frame, const Pb__Step__Call *call, struct launch *launch,
                           struct storage **scratch, struct error *err)
{
    int64_t work, scratch_size = 0;
    if (!gather_arguments(frame, call, launch, err) ||
        !scalars_get(&frame->scalars, call->items, &launch->items, err) ||
        !scalars_get(&frame->scalars, call->work, &work, err) ||
        (call->has_grain && !scalars_get(&frame->scalars, call->grain, &launch->grain, err)) ||
        (call->has_scratch && !scalars_get(&frame->scalars, call->scratch, &scratch_size, err)))
        return false;
    openmp_divide(&frame->program->code->openmp, launch, work, frame->host->threads);
    return frame_scratch(frame, launch, scratch_size, scratch, err);
}

static bool call_kernel(struct frame *frame, const Pb__Step *step, struct error *err)
{
    const struct code *code = frame->program->code;
    struct launch launch = { .kernel = code->kernels[step->call->kernel] };
    AUTO_STORAGE struct storage *scratch = NULL;
    if (!prepare_launch(frame, step->call, &launch, &scratch, err))
        return blame_last(frame, step, err);
    size_t fault = launch.items > 0 ? openmp_run(&code->openmp, &launch) : 0;
    if (fault == 0)
        return true;

    const Pb__Kernel *kernel = frame->plan->kernels[step->call->kernel];
    if (fault > kernel->n_faults)
        return error_set(err, ERR_INPUT, "%s failed with the unknown fault %zu", kernel->symbol,
                         fault);
    const Pb__Kernel__Fault *known = kernel->faults[fault - 1];
    error_set(err, ERR_INPUT, "%s", known->message);
    return blame_step(frame, step, known->has_origin ? known->origin : step->n_origins - 1, err);
}

static bool read_item(struct frame *frame, const Pb__Step__Item *item, struct error *err)
{
    struct placement placement;
    compiled_value value = { 0 };
    return frame_tensor(frame, item->tensor, &placement, &value, err) &&
           frame_match_number(frame, item->scalar, &value, err);
}

static bool check(struct frame *frame, const Pb__Step__Check *check, struct error *err)
{
    int64_t holds;
    return scalars_get(&frame->scalars, check->condition, &holds, err) &&
           (holds || error_set(err, ERR_INPUT, "%s", check->message));
}

static bool run_step(struct frame *frame, size_t index, struct error *err)
{
    const Pb__Step *step = frame->plan->steps[index];
    if (step->call)
        return call_kernel(frame, step, err);
    bool done = step->host   ? frame_call_host(frame, index, err)
                : step->item ? read_item(frame, step->item, err)
                             : check(frame, step->check, err);
    return done || blame_last(frame, step, err);
}

struct traffic {
    struct frame *frame;
    uint64_t bytes;
};

static void count_bytes(uint32_t tensor, bool written, void *context)
{
    (void)written;
    struct traffic *traffic = context;
    struct placement placement;
    if (frame_place(traffic->frame, traffic->frame->plan->tensors[tensor], &placement, NULL))
        traffic->bytes += layout_bytes(&placement.layout);
}

static bool run_observed(struct frame *frame, size_t index, struct error *err)
{
    const compiled_host *host = frame->host;
    frame->step = &frame->program->artifact->steps[index];
    if (host->before)
        host->before(host->context, frame->step);
    bool done = run_step(frame, index, err);
    if (host->after) {
        struct traffic traffic = { frame, 0 };
        step_visit_tensors(frame->plan->steps[index], count_bytes, &traffic);
        host->after(host->context, frame->step, traffic.bytes);
    }
    frame->step = NULL;
    return done;
}

bool frame_run_step(struct frame *frame, size_t step, struct error *err)
{
    const compiled_program *program = frame->program;
    if (!run_observed(frame, step, err))
        return false;
    for (uint32_t buffer = program->first_to_die[step - program->first_step]; buffer != NO_INDEX;
         buffer = program->uses[buffer].next_to_die)
        frame_drop(frame, buffer);
    return true;
}

static bool run_steps(struct frame *frame, struct error *err)
{
    const compiled_program *program = frame->program;
    for (size_t i = program->once_count; i < program->end_step - program->first_step; i++) {
        if (!frame_run_step(frame, program->order[i], err))
            return false;
    }
    return true;
}

static bool give_output(struct frame *frame, const struct port *port, compiled_value *value,
                        struct error *err)
{
    value->kind = operand_kind(frame->program->artifact, port->kind, port->index);
    if (value->kind == COMPILED_TENSOR &&
        frame->slots[frame->plan->tensors[port->index]->buffer].omitted)
        value->kind = COMPILED_NONE;
    if (value->kind != COMPILED_TENSOR)
        return value->kind == COMPILED_NONE || frame_number(frame, port->index, value, err);
    struct placement placement;
    if (!frame_tensor(frame, port->index, &placement, value, err))
        return false;
    return value_hold(value, value->handle) || error_no_memory(err);
}

static bool give_outputs(struct frame *frame, compiled_value *outputs, struct error *err)
{
    const struct ports *ports = &frame->program->outputs;
    for (size_t i = 0; i < ports->count; i++) {
        if (!give_output(frame, &ports->items[i], &outputs[i], err)) {
            for (size_t k = 0; k <= i; k++)
                compiled_value_release(&outputs[k]);
            return error_prefix(err, "output %s", ports->items[i].name);
        }
    }
    return true;
}

bool compiled_run(const compiled_program *program, const compiled_host *host,
                  const compiled_value *inputs, size_t input_count, compiled_value *outputs,
                  size_t output_count, compiled_error *error)
{
    static const compiled_host no_host;

    /* The host's functions always get somewhere to put an error. */
    struct error unwanted, *err = error ? own_error(error) : &unwanted;
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = (compiled_value){ 0 };
    if (input_count != program->inputs.count || output_count != program->outputs.count)
        return error_set(err, ERR_USAGE,
                         "the graph has %zu inputs and %zu outputs, not %zu and %zu",
                         program->inputs.count, program->outputs.count, input_count, output_count);

    struct frame frame;
    if (!frame_open(&frame, program, host ? host : &no_host, err))
        return false;
    bool done = frame_take_inputs(&frame, inputs, err) && once_provide(&frame, inputs, err) &&
                run_steps(&frame, err) && frame_return_inputs(&frame, inputs, err) &&
                give_outputs(&frame, outputs, err);
    frame_close(&frame);
    return done;
}
