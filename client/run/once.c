#include "client/run/once.h"

#include <string.h>

#include "shared/memory.h"

struct scan {
    compiled_program *program;
    bool *varies; /* by buffer */
    bool found;
};

static uint32_t buffer_of(const compiled_program *program, uint32_t tensor)
{
    return program->plan->tensors[tensor]->buffer;
}

static void find_variation(uint32_t tensor, bool written, void *context)
{
    struct scan *scan = context;
    uint32_t buffer = buffer_of(scan->program, tensor);
    const struct buffer_use *use = &scan->program->uses[buffer];
    scan->found |= scan->varies[buffer] || (written && (use->output >= 0 || use->input >= 0));
}

static void spread_variation(uint32_t tensor, bool written, void *context)
{
    struct scan *scan = context;
    bool *varies = &scan->varies[buffer_of(scan->program, tensor)];
    scan->found |= written && !*varies;
    *varies |= written;
}

static bool takes_symbol(const struct artifact *artifact, const Pb__Step__Call *call)
{
    for (size_t i = 0; call && i < call->n_scalars; i++) {
        if (!artifact->constants.known[call->scalars[i]])
            return true;
    }
    return false;
}

static bool runs_once(struct scan scan, const Pb__Step *step)
{
    scan.found = !step->once || step->item || step->check ||
                 takes_symbol(scan.program->artifact, step->call);
    step_visit_tensors(step, find_variation, &scan);
    return !scan.found;
}

static void find_varying_buffers(struct scan *scan)
{
    const compiled_program *program = scan->program;
    const Pb__Plan *plan = program->plan;
    for (size_t i = 0; i < plan->n_buffers; i++) {
        const struct buffer_use *use = &program->uses[i];
        scan->varies[i] = (use->input >= 0 || use->is_attribute) && !plan->buffers[i]->frozen;
    }
    do {
        scan->found = false;
        for (size_t i = program->first_step; i < program->end_step; i++) {
            if (!runs_once(*scan, plan->steps[i]))
                step_visit_tensors(plan->steps[i], spread_variation, scan);
        }
    } while (scan->found);
}

static void note_use_once(uint32_t tensor, bool written, void *context)
{
    (void)written;
    compiled_program *program = context;
    program->uses[buffer_of(program, tensor)].used_once = true;
}

static void note_use_always(uint32_t tensor, bool written, void *context)
{
    (void)written;
    compiled_program *program = context;
    program->uses[buffer_of(program, tensor)].used_always = true;
}

static void find_kept_buffers(compiled_program *program)
{
    for (size_t i = 0; i < program->plan->n_buffers; i++) {
        struct buffer_use *use = &program->uses[i];
        use->used_always |= use->output >= 0;
        use->kept =
            use->used_once && use->used_always && use->input < 0 && use->last_write != NO_INDEX;
    }
}

static bool start_keeping(compiled_program *program)
{
    struct once *once = program->once = calloc(1, sizeof *once);
    if (!once)
        return false;
    pthread_mutex_init(&once->lock, NULL);
    once->kept = calloc(program->plan->n_buffers + 1, sizeof *once->kept);
    once->addresses = calloc(program->inputs.count + 1, sizeof *once->addresses);
    for (size_t i = 0; once->kept && i < program->plan->n_buffers; i++) {
        if (program->uses[i].kept)
            once->kept[once->kept_count++].buffer = i;
    }
    return once->kept && once->addresses;
}

bool once_plan(compiled_program *program)
{
    AUTO_FREE bool *varies = calloc(program->plan->n_buffers + 1, sizeof *varies);
    program->order = calloc(program->end_step - program->first_step + 1, sizeof *program->order);
    if (!varies || !program->order)
        return false;
    struct scan scan = { program, varies, false };
    find_varying_buffers(&scan);

    size_t count = 0;
    for (int always = 0; always < 2; always++) {
        program->once_count = count;
        for (size_t i = program->first_step; i < program->end_step; i++) {
            const Pb__Step *step = program->plan->steps[i];
            if (runs_once(scan, step) == always)
                continue;
            program->order[count++] = i;
            step_visit_tensors(step, always ? note_use_always : note_use_once, program);
        }
    }
    find_kept_buffers(program);
    const struct weights *weights = program->artifact->weights;
    return program->once_count == 0 || (weights && weights->packed) || start_keeping(program);
}

static void forget(struct once *once)
{
    for (size_t i = 0; i < once->kept_count; i++)
        storage_unref(TAKE(once->kept[i].slot.storage));
}

void once_free(struct once *once)
{
    if (!once)
        return;
    forget(once);
    pthread_mutex_destroy(&once->lock);
    free(once->kept);
    free(once->addresses);
    free(once);
}

/* Each is shared as soon as it is complete, so that a second copy of all never exists. */
static void share_finished(struct frame *frame, uint32_t step, compiled_pool *pool)
{
    const struct once *once = frame->program->once;
    for (size_t i = 0; i < once->kept_count; i++) {
        struct slot *slot = &frame->slots[once->kept[i].buffer];
        if (frame->program->uses[once->kept[i].buffer].last_write == step && slot->storage) {
            storage_share(slot->storage, pool);
            slot->base = slot->storage->data;
        }
    }
}

/* Temporaries come from a pool of their own, which goes with them. */
static bool run_once_steps(struct frame *frame, struct error *err)
{
    const compiled_program *program = frame->program;
    compiled_pool *pool = frame->pool;
    bool done = allocated(frame->pool = compiled_pool_new(), err);
    for (size_t i = 0; done && i < program->once_count; i++) {
        done = frame_run_step(frame, program->order[i], err);
        if (done)
            share_finished(frame, program->order[i], pool);
    }
    compiled_pool_free(frame->pool);
    frame->pool = pool;
    return done;
}

static const void *address_of(const compiled_value *input)
{
    return input->kind == COMPILED_TENSOR ? tensor_first_element(&input->tensor) : NULL;
}

static bool compute(struct frame *frame, const compiled_value *inputs, struct error *err)
{
    struct once *once = frame->program->once;
    if (!run_once_steps(frame, err))
        return false;
    for (struct kept_buffer *kept = once->kept; kept < once->kept + once->kept_count; kept++) {
        kept->slot = frame->slots[kept->buffer];
        storage_ref(kept->slot.storage);
    }
    for (size_t i = 0; i < frame->program->inputs.count; i++)
        once->addresses[i] = address_of(&inputs[i]);
    atomic_store_explicit(&once->done, true, memory_order_release);
    return frame->holds_kept = true;
}

static bool check_addresses(const compiled_program *program, const compiled_value *inputs,
                            struct error *err)
{
    for (size_t i = 0; i < program->inputs.count; i++) {
        if (program->signature.inputs[i].frozen && inputs[i].kind != COMPILED_NONE &&
            address_of(&inputs[i]) != program->once->addresses[i])
            return error_set(err, ERR_USAGE,
                             "input %s is frozen, but is another tensor than in the first run; "
                             "other weights need a compiled_program_copy",
                             program->inputs.items[i].name);
    }
    return true;
}

bool once_provide(struct frame *frame, const compiled_value *inputs, struct error *err)
{
    struct once *once = frame->program->once;
    if (!once)
        return true;
    if (!once_is_done(frame->program)) {
        pthread_mutex_lock(&once->lock);
        bool is_first = !once_is_done(frame->program);
        bool computed = is_first && compute(frame, inputs, err);
        pthread_mutex_unlock(&once->lock);
        if (is_first)
            return computed;
    }
    if (!check_addresses(frame->program, inputs, err))
        return false;
    for (size_t i = 0; !frame->holds_kept && i < once->kept_count; i++) {
        frame->slots[once->kept[i].buffer] = once->kept[i].slot;
        storage_ref(once->kept[i].slot.storage);
    }
    return frame->holds_kept = true;
}

struct final_uses {
    const compiled_program *program;
    uint32_t *steps; /* by buffer: the last of the steps that run once to touch it */
    uint32_t step;
};

static void note_final_use(uint32_t tensor, bool written, void *context)
{
    (void)written;
    struct final_uses *uses = context;
    uses->steps[buffer_of(uses->program, tensor)] = uses->step;
}

bool once_stream(struct frame *frame, once_sink *sink, void *context, struct error *err)
{
    const compiled_program *program = frame->program;
    AUTO_FREE uint32_t *steps = calloc(program->plan->n_buffers + 1, sizeof *steps);
    if (!allocated(steps, err))
        return false;
    for (size_t i = 0; i < program->once_count; i++)
        step_visit_tensors(program->plan->steps[program->order[i]], note_final_use,
                           &(struct final_uses){ program, steps, program->order[i] });

    for (size_t i = 0; i < program->once_count; i++) {
        if (!frame_run_step(frame, program->order[i], err))
            return false;
        for (size_t k = 0; k < program->once->kept_count; k++) {
            uint32_t buffer = program->once->kept[k].buffer;
            if (steps[buffer] != program->order[i])
                continue;
            if (!sink(buffer, &frame->slots[buffer], context, err))
                return false;
            frame_drop(frame, buffer);
        }
    }
    return true;
}
