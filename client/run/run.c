/* A run, from its inputs to its outputs. */
#include "client/run/keywords.h"
#include "client/run/once.h"
#include "client/run/prepared.h"
#include "client/run/resident.h"
#include "shared/memory.h"
#include "shared/threads.h"

typedef bool step_runner(struct frame *frame, struct error *err);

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

static bool run_in_frame(struct frame *frame, step_runner *run_steps, const compiled_value *inputs,
                         compiled_value *outputs, struct error *err)
{
    return frame_take_inputs(frame, inputs, err) && once_provide(frame, inputs, err) &&
           run_steps(frame, err) && frame_return_inputs(frame, inputs, err) &&
           give_outputs(frame, outputs, err);
}

static bool run(const compiled_program *program, const compiled_host *host,
                const compiled_value *inputs, compiled_value *outputs, struct error *err)
{
    struct frame own, *frame = prepared_acquire(program, host);
    if (frame) {
        bool done = run_in_frame(frame, prepared_run, inputs, outputs, err);
        prepared_release(frame);
        return done;
    }
    if (!frame_open(&own, program, err))
        return false;
    frame_begin_run(&own, host);
    bool done = run_in_frame(&own, frame_run_steps, inputs, outputs, err);
    frame_close(&own);
    pool_count_run(own.pool);
    return done;
}

bool compiled_run(const compiled_program *program, const compiled_host *host,
                  const compiled_value *inputs, size_t input_count, compiled_value *outputs,
                  size_t output_count, compiled_error *error)
{
    static const compiled_host no_host;
    host = host ? host : &no_host;

    /* The host's functions always get somewhere to put an error. */
    struct error unwanted, *err = error ? own_error(error) : &unwanted;
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = (compiled_value){ 0 };
    AUTO_FREE compiled_value *ordered = NULL;
    if (keywords_need_ordering(program, inputs, input_count)) {
        if (!(inputs = ordered = keywords_order(program, inputs, input_count, err)))
            return false;
        input_count = program->inputs.count;
    }
    if (input_count != program->inputs.count || output_count != program->outputs.count)
        return error_set(err, ERR_USAGE,
                         "the graph has %zu inputs and %zu outputs, not %zu and %zu",
                         program->inputs.count, program->outputs.count, input_count, output_count);

    if (program->state.count == 0)
        return run(program, host, inputs, outputs, err);
    LOCKED(&program->residents->lock);
    return run(program, host, inputs, outputs, err);
}
