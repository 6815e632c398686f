#include "client/run/frame.h"

#include <inttypes.h>
#include <string.h>

#include "client/run/element.h"
#include "client/run/once.h"
#include "client/run/resident.h"
#include "shared/memory.h"

/* One allocation, which `slots` heads. A graph without symbols shares the artifact's scalars. */
bool frame_open(struct frame *frame, const compiled_program *program, struct error *err)
{
    const Pb__Plan *plan = program->plan;
    const struct scalars *constants = &program->artifact->constants;
    size_t scalar_count = program->artifact->all_constant ? 0 : plan->n_scalars;
    size_t slots_size = plan->n_buffers * sizeof *frame->slots;
    size_t word_count = program->most_arguments + scalar_count;
    struct slot *slots = malloc(slots_size + word_count * sizeof(int64_t) + scalar_count + 1);
    if (!allocated(slots, err))
        return false;
    for (size_t i = 0; i < plan->n_buffers; i++)
        slots[i] = (struct slot){ 0 };
    *frame = (struct frame){
        .program = program,
        .plan = plan,
        .scalars = *constants,
        .slots = slots,
        .arguments = (int64_t *)(slots + plan->n_buffers),
    };
    if (scalar_count > 0) {
        frame->scalars.values = memcpy(frame->arguments + program->most_arguments,
                                       constants->values, scalar_count * sizeof(int64_t));
        frame->scalars.known =
            memcpy(frame->arguments + word_count, constants->known, scalar_count);
    }
    return true;
}

void frame_begin_run(struct frame *frame, const compiled_host *host)
{
    frame->host = host;
    frame->pool = host->pool ? host->pool : frame->program->code->pool;
    frame->has_kept = once_is_done(frame->program);
    frame->has_staged = false;
}

void frame_close(struct frame *frame)
{
    for (size_t i = 0; i < frame->plan->n_buffers; i++)
        storage_unref(frame->slots[i].storage);
    free(TAKE(frame->slots));
}

static bool get_offset(struct frame *frame, const Pb__Tensor *tensor, size_t *bytes,
                       struct error *err)
{
    int64_t offset = 0;
    if (tensor->has_offset && !scalars_get(&frame->scalars, tensor->offset, &offset, err))
        return false;
    if (offset < 0 || __builtin_mul_overflow(offset, dtype_def(tensor->dtype)->size, &offset))
        return error_set(err, ERR_INPUT, "a tensor would start outside its memory");
    *bytes = offset;
    return true;
}

bool frame_place(struct frame *frame, const Pb__Tensor *tensor, struct placement *placement,
                 struct error *err)
{
    struct layout *layout = &placement->layout;
    layout->dtype = dtype_def(tensor->dtype);
    layout->rank = tensor->n_sizes;
    for (int d = 0; d < layout->rank; d++) {
        if (!scalars_get(&frame->scalars, tensor->sizes[d], &layout->sizes[d], err) ||
            !scalars_get(&frame->scalars, tensor->strides[d], &layout->strides[d], err))
            return false;
    }
    size_t span;
    if (!layout_span(layout, &span))
        return error_set(err, ERR_INPUT, "a tensor would have the impossible shape %s",
                         dimensions_text(layout->sizes, layout->rank).text);
    if (!get_offset(frame, tensor, &placement->offset, err))
        return false;
    placement->end = placement->offset + span;
    return true;
}

static bool host_sees(const struct frame *frame, const struct buffer_use *use)
{
    return use->output >= 0 || use->seen_by_callback ||
           (use->seen_by_product && frame->host->calls_products);
}

bool host_failed(struct error *err, const char *function)
{
    if (!*err->message)
        return error_set(err, ERR_INPUT, "the host's %s failed", function);
    return false;
}

/* Leaves the slot without memory if the host declines. */
static bool ask_host(struct frame *frame, uint32_t buffer, struct placement *placement,
                     struct error *err)
{
    compiled_allocation request = {
        .size = placement->end,
        .output = frame->program->uses[buffer].output,
        .step = frame->step,
    };
    compiled_value memory = {
        .kind = COMPILED_TENSOR,
        .tensor = layout_to_tensor(&placement->layout, NULL, placement->offset),
    };
    clear_for_host(err);
    bool succeeded =
        frame->host->allocate(frame->host->context, &request, &memory, public_error(err));
    struct slot *slot = &frame->slots[buffer];
    if (!storage_adopt(&slot->storage, &memory, NULL, err))
        return false;
    slot->base = memory.tensor.data;
    slot->owner = memory.owner;
    slot->present = slot->base || slot->owner || slot->storage;
    if (succeeded && slot->present && !slot->base && request.size > 0)
        return error_set(err, ERR_USAGE, "the host's allocator gave no data");
    return succeeded || host_failed(err, "allocator");
}

static bool allocate_as_planned(struct frame *frame, uint32_t buffer, struct error *err)
{
    const Pb__Buffer *planned = frame->plan->buffers[buffer];
    const struct buffer_use *use = &frame->program->uses[buffer];
    struct slot *slot = &frame->slots[buffer];
    struct placement placement;
    if (!frame_place(frame, frame->plan->tensors[planned->tensor], &placement, err))
        return false;
    if (planned->has_constant && planned->constant.len < placement.end)
        return error_set(err, ERR_INPUT, "the artifact is damaged at buffer %u", buffer);
    slot->size = placement.end;

    bool seen = !use->kept && host_sees(frame, use);
    if (planned->has_constant && !seen && use->last_write == NO_INDEX) {
        slot->base = (char *)planned->constant.data;
        return slot->present = true;
    }
    if (seen && frame->host->allocate && !ask_host(frame, buffer, &placement, err))
        return false;
    if (!slot->present) {
        slot->storage = use->kept ? storage_allocate_lasting(slot->size, err)
                                  : storage_allocate(frame->pool, slot->size, err);
        if (!slot->storage)
            return false;
        slot->base = slot->storage->data;
    }
    if (planned->has_constant && slot->size > 0)
        memcpy(slot->base, planned->constant.data, slot->size);
    return slot->present = true;
}

bool frame_allocate(struct frame *frame, uint32_t buffer, struct error *err)
{
    const struct residents *residents = frame->program->residents;
    if (residents && residents->slots[buffer].present) {
        frame->slots[buffer] = residents->slots[buffer];
        storage_ref(frame->slots[buffer].storage);
        return true;
    }
    size_t size = frame->program->uses[buffer].plain_size;
    if (size == 0)
        return allocate_as_planned(frame, buffer, err);
    struct storage *storage = storage_allocate(frame->pool, size, err);
    if (storage)
        frame->slots[buffer] = (struct slot){ storage->data, size, storage, .present = true };
    return storage != NULL;
}

void frame_drop(struct frame *frame, uint32_t buffer)
{
    storage_unref(frame->slots[buffer].storage);
    frame->slots[buffer] = (struct slot){ 0 };
}

bool frame_scratch(struct frame *frame, struct launch *launch, size_t size,
                   struct storage **scratch, struct error *err)
{
    if (size == 0)
        return true;
    if (!(*scratch = storage_allocate(frame->pool, size, err)))
        return false;
    launch->scratch = (*scratch)->data;
    return true;
}

bool frame_address(struct frame *frame, uint32_t tensor, void **address, struct error *err)
{
    const struct location *location = &frame->program->code->locations[tensor];
    const struct slot *slot = &frame->slots[location->buffer];
    size_t offset = location->offset;
    if ((!slot->present && !frame_allocate(frame, location->buffer, err)) ||
        (!location->is_fixed && !get_offset(frame, frame->plan->tensors[tensor], &offset, err)))
        return false;
    *address = slot->base ? slot->base + offset : NULL;
    return true;
}

bool frame_tensor(struct frame *frame, uint32_t tensor, struct placement *placement,
                  compiled_value *value, struct error *err)
{
    const Pb__Tensor *planned = frame->plan->tensors[tensor];
    const struct slot *slot = &frame->slots[planned->buffer];
    if ((!slot->present && !frame_allocate(frame, planned->buffer, err)) ||
        !frame_place(frame, planned, placement, err))
        return false;
    if (placement->end > slot->size && !layout_is_empty(&placement->layout))
        return error_set(err, ERR_INPUT, "a view of shape %s would reach beyond its tensor",
                         dimensions_text(placement->layout.sizes, placement->layout.rank).text);
    value->kind = COMPILED_TENSOR;
    value->tensor = layout_to_tensor(&placement->layout, slot->base, placement->offset);
    value->owner = slot->owner;
    value->handle = slot->storage;
    return true;
}

bool frame_number(struct frame *frame, uint32_t scalar, compiled_value *value, struct error *err)
{
    if (!scalars_need(&frame->scalars, scalar, err))
        return false;
    if (value->kind == COMPILED_REAL)
        value->real = frame->scalars.values[scalar].real;
    else
        value->integer = frame->scalars.values[scalar].integer;
    return true;
}

static bool read_element(const DLTensor *tensor, compiled_value *number, struct error *err)
{
    enum dtype dtype = dtype_from_dlpack(tensor->dtype);
    enum dtype wide = dtype == DTYPE_LIMIT ? dtype : element_wide_type(dtype);
    struct layout layout;
    if (wide == DTYPE_LIMIT || tensor->ndim < 0 || tensor->ndim > PLAN_MAX_RANK)
        return error_set(err, ERR_INPUT, "a tensor of its type cannot be read as a number");
    if (!layout_of_tensor(&layout, tensor, dtype_def(dtype), tensor->ndim, err))
        return false;
    for (int d = 0; d < layout.rank; d++) {
        if (layout.sizes[d] != 1)
            return error_set(err, ERR_INPUT, "it has the shape %s, but the graph has a number",
                             dimensions_text(layout.sizes, layout.rank).text);
    }
    const char *element = tensor_first_element(tensor);
    *number = (compiled_value){ .kind = COMPILED_REAL, .real = element_real(dtype, element) };
    if (wide == DTYPE_I64) {
        number->kind = COMPILED_INTEGER;
        element_widen(&number->integer, dtype, element, 1, 1);
    }
    return true;
}

static bool read_number(const compiled_value *value, bool real, union number *number,
                        struct error *err)
{
    compiled_value plain = *value;
    if (value->kind == COMPILED_TENSOR && !read_element(&value->tensor, &plain, err))
        return false;
    bool whole = plain.kind == COMPILED_INTEGER || plain.kind == COMPILED_BOOLEAN;
    if (!whole && !(real && plain.kind == COMPILED_REAL))
        return error_set(err, ERR_INPUT, "it is not %s", real ? "a number" : "an integer");
    if (real)
        number->real = whole ? (double)plain.integer : plain.real;
    else
        number->integer = plain.integer;
    return true;
}

bool frame_bind_number(struct frame *frame, uint32_t scalar, const compiled_value *value,
                       struct error *err)
{
    union number given = { 0 };
    if (!read_number(value, frame->scalars.is_real[scalar], &given, err))
        return false;
    scalars_bind(&frame->scalars, scalar, given.integer);
    return true;
}

bool frame_match_number(struct frame *frame, uint32_t scalar, const compiled_value *value,
                        struct error *err)
{
    bool real = frame->scalars.is_real[scalar];
    union number given = { 0 };
    if (!read_number(value, real, &given, err))
        return false;
    scalars_bind(&frame->scalars, scalar, given.integer);
    if (!scalars_need(&frame->scalars, scalar, err))
        return false;
    union number planned = frame->scalars.values[scalar];
    if (planned.integer == given.integer)
        return true;
    if (real)
        return error_set(err, ERR_INPUT, "it is %.17g, but the graph has %.17g", given.real,
                         planned.real);
    return error_set(err, ERR_INPUT, "it is %" PRId64 ", but the graph has %" PRId64, given.integer,
                     planned.integer);
}

void frame_bind_sizes(struct frame *frame, const Pb__Tensor *tensor, const int64_t *sizes)
{
    for (size_t d = 0; d < tensor->n_sizes; d++)
        scalars_bind(&frame->scalars, tensor->sizes[d], sizes[d]);
}

bool frame_match_sizes(struct frame *frame, const Pb__Tensor *tensor, const struct layout *given,
                       struct placement *placement, struct error *err)
{
    frame_bind_sizes(frame, tensor, given->sizes);
    for (int d = 0; d < given->rank; d++)
        scalars_bind(&frame->scalars, tensor->strides[d], given->strides[d]);
    if (!frame_place(frame, tensor, placement, err))
        return false;
    for (int d = 0; d < given->rank; d++) {
        if (given->sizes[d] != placement->layout.sizes[d])
            return error_set(err, ERR_INPUT, "its shape is %s, but the graph has %s",
                             dimensions_text(given->sizes, given->rank).text,
                             dimensions_text(placement->layout.sizes, given->rank).text);
    }
    return true;
}
