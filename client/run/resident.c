#include "client/run/resident.h"

#include <string.h>

#include "shared/memory.h"
#include "shared/threads.h"

bool is_resident(const compiled_program *program, uint32_t buffer, bool packed)
{
    const struct buffer_use *use = &program->uses[buffer];
    if (!use->is_attribute)
        return packed && use->kept;
    return use->used_always || use->output >= 0 || (use->used_once && !packed);
}

static bool add_slot(compiled_program *program, uint32_t buffer, struct error *err)
{
    const struct weights *weights = program->artifact->weights;
    const struct contents *contents = &weights->buffers[buffer];
    const struct location *location =
        &program->code->locations[program->plan->buffers[buffer]->tensor];
    if (!contents->present || !location->is_fixed || contents->size < location->end)
        return error_set(err, ERR_INPUT, "the artifact is damaged at buffer %u", buffer);

    struct slot *slot = &program->residents->slots[buffer];
    *slot = (struct slot){ (char *)contents->data, contents->size, .present = true };
    if (contents->data && !is_state(&program->uses[buffer])) {
        slot->storage = storage_ref(weights->owner);
        return true;
    }
    if (!(slot->storage = storage_allocate_lasting(slot->size, err)))
        return false;
    slot->base = slot->storage->data;
    if (contents->data)
        memcpy(slot->base, contents->data, slot->size);
    return true;
}

bool residents_new(compiled_program *program, struct error *err)
{
    const struct weights *weights = program->artifact->weights;
    if (!weights)
        return true;
    size_t count = program->plan->n_buffers;
    program->residents = calloc(1, sizeof *program->residents + count * sizeof(struct slot));
    if (!allocated(program->residents, err))
        return false;
    pthread_mutex_init(&program->residents->lock, NULL);
    for (size_t i = 0; i < count; i++) {
        if (is_resident(program, i, weights->packed) && !add_slot(program, i, err))
            return false;
    }
    return true;
}

void residents_free(compiled_program *program)
{
    if (!program->residents)
        return;
    for (size_t i = 0; i < program->plan->n_buffers; i++)
        storage_unref(program->residents->slots[i].storage);
    pthread_mutex_destroy(&program->residents->lock);
    free(program->residents);
}

void compiled_program_reset(compiled_program *program)
{
    if (program->state.count == 0)
        return;
    LOCKED(&program->residents->lock);
    for (size_t i = 0; i < program->plan->n_buffers; i++) {
        const struct slot *slot = &program->residents->slots[i];
        const char *initial = program->artifact->weights->buffers[i].data;
        if (!is_state(&program->uses[i]))
            continue;
        if (initial)
            memcpy(slot->base, initial, slot->size);
        else
            memset(slot->base, 0, slot->size);
    }
}

compiled_value compiled_program_state(const compiled_program *program, size_t index)
{
    if (index >= program->state.count)
        return (compiled_value){ 0 };
    const compiled_port *port = &program->signature.state[index];
    const struct location *location = &program->code->locations[program->state.items[index].index];
    return (compiled_value){
        .kind = COMPILED_TENSOR,
        .tensor = { .data = program->residents->slots[location->buffer].base + location->offset,
                    .device = { kDLCPU, 0 },
                    .ndim = port->ndim,
                    .dtype = port->dtype,
                    .shape = (int64_t *)port->shape,
                    .strides = (int64_t *)port->strides },
        .handle = program->residents->slots[location->buffer].storage,
    };
}
