#include "daemon/graph/passes/helpers/overlaps.h"

/* The first write sorts the inputs by offset. From then on they are a search tree, in which the
 * middle of a range is the parent of its halves. */
struct buffer {
    GPtrArray *inputs;
    int64_t *reach; /* by position: the greatest end in that subtree */
};

static struct arg strides_of(struct aliases *aliases, const struct type *type)
{
    const struct size *strides[GRAPH_MAX_RANK];
    type_strides(type, strides);
    return arg_sizes(aliases->graph, strides, type->rank);
}

static const struct size *end_in_memory(struct aliases *aliases, const struct tensor *input,
                                        int64_t start)
{
    const struct type *type = type_of_tensor(input);
    const struct size *strides[GRAPH_MAX_RANK];
    type_strides(type, strides);
    const struct size *end = size_add_int(size_constant(aliases->graph->sizes, start), 1);
    for (size_t i = 0; i < type->rank; i++)
        end = size_add(end, size_mul(size_add_int(type->sizes[i], -1), strides[i]));
    return end;
}

static void place(struct aliases *aliases, struct buffer *buffer, struct tensor *input,
                  int64_t offset)
{
    input->buffer = buffer;
    input->offset = offset;
    input->end = end_in_memory(aliases, input, offset)->high;
    g_ptr_array_add(buffer->inputs, input);
}

bool overlaps_add(struct aliases *aliases, struct tensor *input, struct tensor *earlier,
                  int64_t offset)
{
    if (earlier->version > 0 || (earlier->buffer && earlier->buffer->reach))
        return false;
    if (!earlier->buffer) {
        struct buffer *buffer = ARENA_NEW(aliases->graph->arena, struct buffer, 1);
        buffer->inputs = arena_list(aliases->graph->arena);
        place(aliases, buffer, earlier, 0);
    }
    place(aliases, earlier->buffer, input, earlier->offset + offset);
    return true;
}

/* Lays both inputs out in memory of their own, the one that was written last, and reads the other
 * back. */
static struct node *overlaid(struct aliases *aliases, const struct tensor *other,
                             const struct tensor *written)
{
    if (other->offset == written->offset &&
        type_same_layout(type_of_tensor(other), type_of_tensor(written)))
        return written->value;

    int64_t origin = MIN(other->offset, written->offset);
    const struct size *length = size_max(end_in_memory(aliases, other, other->offset - origin),
                                         end_in_memory(aliases, written, written->offset - origin));
    struct node *memory = EMIT(aliases, "aten.new_zeros.default", arg_node(other->value),
                               arg_sizes(aliases->graph, &length, 1));
    const struct tensor *const layers[] = { other, written };
    for (size_t i = 0; i < 2; i++) {
        const struct type *type = type_of_tensor(layers[i]);
        memory = EMIT(aliases, "aten.as_strided_scatter.default", arg_node(memory),
                      arg_node(layers[i]->value), sizes_of(aliases, type),
                      strides_of(aliases, type), arg_int(layers[i]->offset - origin));
    }
    const struct type *type = type_of_tensor(other);
    return EMIT(aliases, "aten.as_strided.default", arg_node(memory), sizes_of(aliases, type),
                strides_of(aliases, type), arg_int(other->offset - origin));
}

static int compare_offsets(const void *a, const void *b)
{
    int64_t first = (*(struct tensor *const *)a)->offset;
    int64_t second = (*(struct tensor *const *)b)->offset;
    return (first > second) - (first < second);
}

static int64_t find_reach(struct buffer *buffer, size_t from, size_t to)
{
    if (from == to)
        return INT64_MIN;
    size_t middle = from + (to - from) / 2;
    const struct tensor *input = buffer->inputs->pdata[middle];
    int64_t before = find_reach(buffer, from, middle), after = find_reach(buffer, middle + 1, to);
    return buffer->reach[middle] = MAX(input->end, MAX(before, after));
}

static void follow_within(struct aliases *aliases, const struct tensor *written, size_t from,
                          size_t to)
{
    size_t middle = from + (to - from) / 2;
    if (from == to || written->buffer->reach[middle] <= written->offset)
        return;
    follow_within(aliases, written, from, middle);
    struct tensor *other = written->buffer->inputs->pdata[middle];
    if (other->offset >= written->end)
        return;
    if (other != written && written->offset < other->end)
        tensor_replace_root(other, overlaid(aliases, other, written));
    follow_within(aliases, written, middle + 1, to);
}

void overlaps_follow(struct aliases *aliases, const struct tensor *written)
{
    struct buffer *buffer = written->buffer;
    if (!buffer)
        return;
    if (!buffer->reach) {
        g_ptr_array_sort(buffer->inputs, compare_offsets);
        buffer->reach = ARENA_NEW(aliases->graph->arena, int64_t, buffer->inputs->len);
        find_reach(buffer, 0, buffer->inputs->len);
    }
    follow_within(aliases, written, 0, buffer->inputs->len);
}
