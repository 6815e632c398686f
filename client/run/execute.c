/* Runs a program's steps in order. */
#include "client/run/frame.h"

static bool blame_step(const struct frame *frame, const Pb__Step *step, size_t origin,
                       struct error *err)
{
    if (origin < step->n_origins)
        return artifact_blame(frame->program->artifact, step->origins[origin], err);
    if (step->call)
        return error_prefix(err, "%s", frame->plan->kernels[step->call->kernel]->symbol);
    return error_prefix(err, "%s", frame->step->name);
}

/* A step's last origin is the node whose value it makes. */
static bool blame_last(const struct frame *frame, const Pb__Step *step, struct error *err)
{
    return blame_step(frame, step, step->n_origins - 1, err);
}

bool frame_size_launch(struct frame *frame, const Pb__Step__Call *call, int64_t *scalars,
                       struct launch *launch, size_t *scratch, struct error *err)
{
    const struct code *code = frame->program->code;
    *launch = (struct launch){ .kernel = code->kernels[call->kernel], .scalars = scalars };
    for (size_t i = 0; i < call->n_scalars; i++) {
        if (!scalars_get(&frame->scalars, call->scalars[i], &scalars[i], err))
            return false;
    }
    int64_t work, scratch_size = 0;
    if (!scalars_get(&frame->scalars, call->items, &launch->items, err) ||
        !scalars_get(&frame->scalars, call->work, &work, err) ||
        (call->has_grain && !scalars_get(&frame->scalars, call->grain, &launch->grain, err)) ||
        (call->has_scratch && !scalars_get(&frame->scalars, call->scratch, &scratch_size, err)))
        return false;
    openmp_divide(&code->openmp, launch, work, frame->host->threads);
    *scratch = launch_divide_scratch(launch, scratch_size);
    return true;
}

static bool prepare_launch(struct frame *frame, const Pb__Step__Call *call, struct launch *launch,
                           struct storage **scratch, struct error *err)
{
    size_t scratch_size;
    if (!frame_size_launch(frame, call, frame->arguments, launch, &scratch_size, err))
        return false;
    void **data = (void **)(frame->arguments + call->n_scalars);
    for (size_t i = 0; i < call->n_reads + call->n_writes; i++) {
        if (!frame_address(frame, call_tensor(call, i), &data[i], err))
            return false;
    }
    launch->data = data;
    return frame_scratch(frame, launch, scratch_size, scratch, err);
}

bool frame_report_fault(const struct frame *frame, const Pb__Step *step, size_t fault,
                        struct error *err)
{
    const Pb__Kernel *kernel = frame->plan->kernels[step->call->kernel];
    if (fault > kernel->n_faults)
        return error_set(err, ERR_INPUT, "%s failed with the unknown fault %zu", kernel->symbol,
                         fault);
    const Pb__Kernel__Fault *known = kernel->faults[fault - 1];
    error_set(err, ERR_INPUT, "%s", known->message);
    return blame_step(frame, step, known->has_origin ? known->origin : step->n_origins - 1, err);
}

static bool call_kernel(struct frame *frame, const Pb__Step *step, struct error *err)
{
    struct launch launch;
    AUTO_STORAGE struct storage *scratch = NULL;
    if (!prepare_launch(frame, step->call, &launch, &scratch, err))
        return blame_last(frame, step, err);
    size_t fault = launch.items > 0 ? openmp_run(&frame->program->code->openmp, &launch) : 0;
    return fault == 0 || frame_report_fault(frame, step, fault, err);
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

bool frame_run_steps(struct frame *frame, struct error *err)
{
    const compiled_program *program = frame->program;
    for (size_t i = program->once_count; i < program->end_step - program->first_step; i++) {
        if (!frame_run_step(frame, program->order[i], err))
            return false;
    }
    return true;
}
