/* Checks a run's inputs against all that the plan assumes of them, before any kernel trusts it. */
#include "client/run/frame.h"

#include "shared/memory.h"

typedef bool input_action(struct frame *frame, const struct port *port, const compiled_value *value,
                          struct error *err);

static bool for_each_input(struct frame *frame, const compiled_value *values, input_action *act,
                           struct error *err)
{
    const struct ports *ports = &frame->program->inputs;
    for (size_t i = 0; i < ports->count; i++) {
        const struct port *port = &ports->items[i];
        if (input_is_needed(frame->program, i, frame->has_kept) &&
            !act(frame, port, &values[i], err))
            return error_prefix(err, "input %s", port->name);
    }
    return true;
}

static const Pb__Tensor *tensor_of(const struct frame *frame, const struct port *port)
{
    return port->kind == PB__OPERAND__KIND__TENSOR ? frame->plan->tensors[port->index] : NULL;
}

static bool given_layout(const Pb__Tensor *tensor, const compiled_value *value,
                         struct layout *layout, struct error *err)
{
    if (value->kind == COMPILED_TENSOR)
        return layout_of_tensor(layout, &value->tensor, dtype_def(tensor->dtype), tensor->n_sizes,
                                err);
    error_set(err, ERR_INPUT, "it is not a tensor");
    return false;
}

static bool bind_symbols(struct frame *frame, const struct port *port, const compiled_value *value,
                         struct error *err)
{
    const Pb__Tensor *tensor = tensor_of(frame, port);
    struct layout given;
    if (!tensor)
        return frame_bind_number(frame, port->index, value, err);
    if (!given_layout(tensor, value, &given, err))
        return false;
    frame_bind_sizes(frame, tensor, given.sizes);
    return true;
}

/* The first input on a buffer says where it is, and the others must agree. */
static bool locate(struct slot *slot, const compiled_value *value,
                   const struct placement *placement)
{
    char *first = tensor_first_element(&value->tensor);
    char *base = first ? first - placement->offset : NULL;
    if (slot->present && layout_is_empty(&placement->layout))
        return true;
    if (slot->size == 0) {
        slot->base = base;
        slot->owner = value->owner;
    }
    slot->present = true;
    if (placement->end > slot->size)
        slot->size = placement->end;
    return slot->base == base;
}

static bool check_input(struct frame *frame, const struct port *port, const compiled_value *value,
                        struct error *err)
{
    const Pb__Tensor *tensor = tensor_of(frame, port);
    struct layout given;
    struct placement planned;
    if (!tensor)
        return frame_match_number(frame, port->index, value, err);
    if (!given_layout(tensor, value, &given, err) ||
        !frame_match_sizes(frame, tensor, &given, &planned, err))
        return false;

    struct slot *slot = &frame->slots[tensor->buffer];
    bool same_strides = layout_same_strides(&given, &planned.layout);
    if (locate(slot, value, &planned) && same_strides)
        return true;
    if (frame->host->copy_inputs && (same_strides || layout_can_hold(&planned.layout, &given)))
        return frame->has_staged = slot->staged = true;
    if (!same_strides)
        return error_set(err, ERR_INPUT, "its strides are %s, but the graph has %s",
                         dimensions_text(given.strides, given.rank).text,
                         dimensions_text(planned.layout.strides, given.rank).text);
    const compiled_program *program = frame->program;
    return error_set(err, ERR_INPUT, "it does not share memory with %s as the graph says",
                     program->inputs.items[program->uses[tensor->buffer].input].name);
}

/* Copies between an input and the stand-in for its buffer, if it has one. */
static bool copy_staged(struct frame *frame, const struct port *port, const compiled_value *value,
                        bool back, struct error *err)
{
    const Pb__Tensor *tensor = tensor_of(frame, port);
    struct slot *slot = tensor ? &frame->slots[tensor->buffer] : NULL;
    if (!slot || !slot->staged ||
        (back && frame->program->uses[tensor->buffer].last_write == NO_INDEX))
        return true;
    if (!slot->storage) {
        if (!(slot->storage = storage_allocate(frame->pool, slot->size, err)))
            return false;
        slot->base = slot->storage->data;
        slot->owner = NULL;
    }
    struct layout given;
    struct placement planned;
    if (!given_layout(tensor, value, &given, err) || !frame_place(frame, tensor, &planned, err))
        return false;
    char *outer = tensor_first_element(&value->tensor), *inner = slot->base + planned.offset;
    if (back)
        layout_copy(outer, &given, inner, &planned.layout);
    else
        layout_copy(inner, &planned.layout, outer, &given);
    return true;
}

static bool copy_in(struct frame *frame, const struct port *port, const compiled_value *value,
                    struct error *err)
{
    return copy_staged(frame, port, value, false, err);
}

static bool copy_back(struct frame *frame, const struct port *port, const compiled_value *value,
                      struct error *err)
{
    return copy_staged(frame, port, value, true, err);
}

struct extent {
    uintptr_t begin, end;
    const struct port *port;
    uint32_t buffer;
    bool written;
};

static int compare_extents(const void *a, const void *b)
{
    uintptr_t left = ((const struct extent *)a)->begin, right = ((const struct extent *)b)->begin;
    return (left > right) - (left < right);
}

static size_t list_extents(const struct frame *frame, const compiled_value *values,
                           struct extent *extents)
{
    const struct ports *ports = &frame->program->inputs;
    size_t count = 0;
    for (size_t i = 0; i < ports->count; i++) {
        const Pb__Tensor *tensor = tensor_of(frame, &ports->items[i]);
        struct layout given;
        size_t span;
        if (!tensor || !given_layout(tensor, &values[i], &given, NULL) ||
            !layout_span(&given, &span) || span == 0)
            continue;
        uintptr_t begin = (uintptr_t)tensor_first_element(&values[i].tensor);
        bool written = frame->program->uses[tensor->buffer].last_write != NO_INDEX;
        extents[count++] =
            (struct extent){ begin, begin + span, &ports->items[i], tensor->buffer, written };
    }
    return count;
}

static bool collides(const struct extent *earlier, const struct extent *extent)
{
    return earlier && earlier->end > extent->begin && earlier->buffer != extent->buffer;
}

/* In order of address, it is enough to compare each input with the one that reaches furthest so
 * far, and with the furthest of those that are written. */
static bool check_overlap(const struct frame *frame, const compiled_value *values,
                          struct error *err)
{
    AUTO_FREE struct extent *extents = malloc(frame->program->inputs.count * sizeof *extents);
    if (!allocated(extents, err))
        return false;
    size_t count = list_extents(frame, values, extents);
    qsort(extents, count, sizeof *extents, compare_extents);

    const struct extent *furthest = NULL, *furthest_written = NULL;
    for (const struct extent *extent = extents; extent < extents + count; extent++) {
        const struct extent *other = extent->written ? furthest : furthest_written;
        if (collides(other, extent))
            return error_set(err, ERR_INPUT,
                             "inputs %s and %s overlap, but the graph changes %s and takes them to "
                             "be distinct",
                             other->port->name, extent->port->name,
                             (extent->written ? extent : other)->port->name);
        if (!furthest || extent->end > furthest->end)
            furthest = extent;
        if (extent->written && (!furthest_written || extent->end > furthest_written->end))
            furthest_written = extent;
    }
    return true;
}

bool frame_take_inputs(struct frame *frame, const compiled_value *inputs, struct error *err)
{
    const compiled_program *program = frame->program;
    return (program->artifact->all_constant || for_each_input(frame, inputs, bind_symbols, err)) &&
           for_each_input(frame, inputs, check_input, err) &&
           (!program->writes_inputs || check_overlap(frame, inputs, err)) &&
           (!frame->has_staged || for_each_input(frame, inputs, copy_in, err));
}

bool frame_return_inputs(struct frame *frame, const compiled_value *inputs, struct error *err)
{
    return !frame->has_staged || for_each_input(frame, inputs, copy_back, err);
}
