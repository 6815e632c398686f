#include "client/run/prepared.h"

#include <sys/param.h>

#include "client/run/offsets.h"
#include "shared/memory.h"

/* Keeps the sum of any plan's blocks from overflowing. No pool gives one so large. */
#define LARGEST_BLOCK ((size_t)1 << 48)

/* An argument that points into the block of temporaries. */
struct temporary {
    void **address;
    size_t offset;
};

/* An argument that points into a buffer which each run has anew. */
struct varying {
    void **address;
    uint32_t tensor;
};

struct prepared {
    struct frame frame; /* first, so that it leads back here; open if it has slots */
    atomic_flag in_use;
    int threads; /* that the calls were prepared for; 0 if they are not */

    struct launch *launches; /* in the order of the steps of every run */
    size_t launch_count;
    int64_t *scalars;
    void **addresses;
    struct temporary *temporaries;
    struct varying *varyings;
    size_t temporary_count, varying_count;

    size_t block_size;
    const char *last_block; /* where the temporaries' arguments point */
};

struct place {
    size_t offset;
    bool is_taken;
};

struct preparation {
    struct prepared *prepared;
    struct offsets offsets;
    struct place *places; /* by buffer */
    int64_t *next_scalar;
    void **next_address;
};

static const Pb__Step *step_of(const compiled_program *program, size_t launch)
{
    return program->plan->steps[program->order[program->once_count + launch]];
}

static bool allocate_tables(struct prepared *prepared, const compiled_program *program)
{
    size_t scalars = 1, tensors = 1, launches = prepared->launch_count;
    for (size_t i = 0; i < launches; i++) {
        const Pb__Step__Call *call = step_of(program, i)->call;
        scalars += call->n_scalars;
        tensors += call->n_reads + call->n_writes;
    }
    prepared->launches = calloc(launches + 1, sizeof *prepared->launches);
    prepared->scalars = calloc(scalars, sizeof *prepared->scalars);
    prepared->addresses = calloc(tensors, sizeof *prepared->addresses);
    prepared->temporaries = calloc(tensors + launches, sizeof *prepared->temporaries);
    prepared->varyings = calloc(tensors, sizeof *prepared->varyings);
    return prepared->launches && prepared->scalars && prepared->addresses &&
           prepared->temporaries && prepared->varyings;
}

bool prepared_new(compiled_program *program)
{
    size_t count = program->end_step - program->first_step - program->once_count;
    bool qualifies = program->artifact->all_constant;
    for (size_t i = 0; qualifies && i < count; i++)
        qualifies = step_of(program, i)->call != NULL;
    if (!qualifies)
        return true;
    struct prepared *prepared = program->prepared = malloc(sizeof *prepared);
    if (!prepared)
        return false;
    *prepared = (struct prepared){ .in_use = ATOMIC_FLAG_INIT, .launch_count = count };
    return allocate_tables(prepared, program);
}

void prepared_free(struct prepared *prepared)
{
    if (!prepared)
        return;
    if (prepared->frame.slots)
        frame_close(&prepared->frame);
    free(prepared->launches);
    free(prepared->scalars);
    free(prepared->addresses);
    free(prepared->temporaries);
    free(prepared->varyings);
    free(prepared);
}

struct frame *prepared_acquire(const compiled_program *program, const compiled_host *host)
{
    struct prepared *prepared = program->prepared;
    if (!prepared || host->before || host->after || host->allocate ||
        atomic_flag_test_and_set_explicit(&prepared->in_use, memory_order_acquire))
        return NULL;
    if (!prepared->frame.slots && !frame_open(&prepared->frame, program, NULL)) {
        atomic_flag_clear_explicit(&prepared->in_use, memory_order_release);
        return NULL;
    }
    frame_begin_run(&prepared->frame, host);
    return &prepared->frame;
}

/* Its address and contents outlast a run, and so it stays in the frame. */
static bool is_lasting(const compiled_program *program, uint32_t buffer)
{
    const struct buffer_use *use = &program->uses[buffer];
    bool is_only_read = use->last_write == NO_INDEX && use->output < 0 && use->input < 0;
    return use->kept || use->is_attribute ||
           (is_only_read && program->plan->buffers[buffer]->has_constant);
}

static void drop_tensor(struct frame *frame, uint32_t tensor)
{
    uint32_t buffer = frame->program->code->locations[tensor].buffer;
    if (!is_lasting(frame->program, buffer))
        frame_drop(frame, buffer);
}

static void drop_ports(struct frame *frame, const struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->items[i].kind == PB__OPERAND__KIND__TENSOR)
            drop_tensor(frame, ports->items[i].index);
    }
}

/* A run that failed before the calls were prepared may have left any buffer behind. */
void prepared_release(struct frame *frame)
{
    struct prepared *prepared = (struct prepared *)frame;
    pool_count_run(frame->pool);
    if (prepared->threads == 0) {
        frame_close(frame);
    } else {
        drop_ports(frame, &frame->program->inputs);
        drop_ports(frame, &frame->program->outputs);
        for (size_t i = 0; i < prepared->varying_count; i++)
            drop_tensor(frame, prepared->varyings[i].tensor);
    }
    atomic_flag_clear_explicit(&prepared->in_use, memory_order_release);
}

static size_t block_size(size_t size)
{
    return roundup(MIN(size, LARGEST_BLOCK), STORAGE_ALIGNMENT);
}

static void add_temporary(struct prepared *prepared, void **address, size_t offset)
{
    prepared->temporaries[prepared->temporary_count++] = (struct temporary){ address, offset };
}

static bool add_tensor(struct preparation *preparation, uint32_t tensor, struct error *err)
{
    struct prepared *prepared = preparation->prepared;
    const compiled_program *program = prepared->frame.program;
    const struct location *location = &program->code->locations[tensor];
    const struct buffer_use *use = &program->uses[location->buffer];
    void **address = preparation->next_address++;
    if (is_lasting(program, location->buffer))
        return frame_address(&prepared->frame, tensor, address, err);
    if (use->plain_size == 0 || use->input >= 0 || !location->is_fixed) {
        prepared->varyings[prepared->varying_count++] = (struct varying){ address, tensor };
        return true;
    }
    struct place *place = &preparation->places[location->buffer];
    if (!place->is_taken)
        *place = (struct place){ offsets_take(&preparation->offsets, block_size(use->plain_size)),
                                 true };
    add_temporary(prepared, address, place->offset + location->offset);
    return true;
}

static void free_dead_temporaries(struct preparation *preparation, size_t launch)
{
    const compiled_program *program = preparation->prepared->frame.program;
    size_t step = program->order[program->once_count + launch];
    for (uint32_t buffer = program->first_to_die[step - program->first_step]; buffer != NO_INDEX;
         buffer = program->uses[buffer].next_to_die) {
        if (preparation->places[buffer].is_taken)
            offsets_give_back(&preparation->offsets, preparation->places[buffer].offset,
                              block_size(program->uses[buffer].plain_size));
    }
}

static bool add_launch(struct preparation *preparation, size_t index, struct error *err)
{
    struct prepared *prepared = preparation->prepared;
    const Pb__Step__Call *call = step_of(prepared->frame.program, index)->call;
    struct launch *launch = &prepared->launches[index];
    size_t scratch;
    if (!frame_size_launch(&prepared->frame, call, preparation->next_scalar, launch, &scratch, err))
        return false;
    preparation->next_scalar += call->n_scalars;
    launch->data = preparation->next_address;
    for (size_t i = 0; i < call->n_reads + call->n_writes; i++) {
        if (!add_tensor(preparation, call_tensor(call, i), err))
            return false;
    }
    if (scratch > 0) {
        size_t offset = offsets_take(&preparation->offsets, block_size(scratch));
        add_temporary(prepared, &launch->scratch, offset);
        offsets_give_back(&preparation->offsets, offset, block_size(scratch));
    }
    free_dead_temporaries(preparation, index);
    return preparation->offsets.size < LARGEST_BLOCK || error_no_memory(err);
}

static bool prepare(struct prepared *prepared, int threads, struct error *err)
{
    size_t buffers = prepared->frame.plan->n_buffers;
    AUTO_FREE struct gap *gaps = calloc(buffers + 2, sizeof *gaps);
    AUTO_FREE struct place *places = calloc(buffers + 1, sizeof *places);
    struct preparation preparation = {
        prepared, { .gaps = gaps }, places, prepared->scalars, prepared->addresses
    };
    prepared->threads = 0;
    prepared->temporary_count = prepared->varying_count = 0;
    prepared->last_block = NULL;
    if (!allocated(gaps, err) || !allocated(places, err))
        return false;
    for (size_t i = 0; i < prepared->launch_count; i++) {
        if (!add_launch(&preparation, i, err))
            return false;
    }
    prepared->block_size = preparation.offsets.size;
    prepared->threads = threads;
    return true;
}

/* The pool gives its most recent block first, so this seldom moves. */
static void point_into(struct prepared *prepared, char *block)
{
    if (block == prepared->last_block)
        return;
    for (size_t i = 0; i < prepared->temporary_count; i++)
        *prepared->temporaries[i].address = block + prepared->temporaries[i].offset;
    prepared->last_block = block;
}

bool prepared_run(struct frame *frame, struct error *err)
{
    struct prepared *prepared = (struct prepared *)frame;
    const struct openmp *openmp = &frame->program->code->openmp;
    int threads = openmp_team_size(openmp, frame->host->threads);
    if (threads != prepared->threads && !prepare(prepared, threads, err))
        return false;

    AUTO_STORAGE struct storage *block = NULL;
    if (prepared->block_size > 0) {
        if (!(block = storage_allocate(frame->pool, prepared->block_size, err)))
            return false;
        point_into(prepared, block->data);
    }
    for (size_t i = 0; i < prepared->varying_count; i++) {
        if (!frame_address(frame, prepared->varyings[i].tensor, prepared->varyings[i].address, err))
            return false;
    }
    for (size_t i = 0; i < prepared->launch_count; i++) {
        const struct launch *launch = &prepared->launches[i];
        int fault = launch->items > 0 ? openmp_run(openmp, launch) : 0;
        if (fault != 0)
            return frame_report_fault(frame, step_of(frame->program, i), fault, err);
    }
    return true;
}
