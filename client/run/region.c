/* What a region takes and gives when it runs alone.
 *
 * It takes each buffer and symbol that it uses and that exists before it, and gives each that it
 * makes and that is needed after it. A name means the same value in every region, so the regions
 * can be run in turn with one table of values. */
#include <string.h>

#include "client/run/program.h"
#include "shared/paths.h"

enum when {
    BEFORE = 1,
    DURING = 2,
    AFTER = 4,
};

struct buffer_facts {
    unsigned used, written; /* enum when */
};

struct scalar_facts {
    unsigned used; /* enum when */
    enum when bound;
    char *name;
    bool in_input_shape;
};

struct survey {
    const compiled_program *whole;
    const Pb__Plan *plan;
    struct buffer_facts *buffers;
    struct scalar_facts *scalars;
    uint32_t *node_buffers; /* how many buffers have had each node's name */
    char **buffer_names;
    enum when when;
    bool out_of_memory;
};

static void use_scalars(struct survey *survey, const uint32_t *scalars, size_t count)
{
    for (size_t i = 0; i < count; i++)
        survey->scalars[scalars[i]].used |= survey->when;
}

static void use_layout(struct survey *survey, uint32_t index)
{
    const Pb__Tensor *tensor = survey->plan->tensors[index];
    use_scalars(survey, tensor->sizes, tensor->n_sizes);
    use_scalars(survey, tensor->strides, tensor->n_strides);
    use_scalars(survey, &tensor->offset, tensor->has_offset);
}

static void use_tensor(uint32_t tensor, bool written, void *context)
{
    struct survey *survey = context;
    uint32_t buffer = survey->plan->tensors[tensor]->buffer;
    survey->buffers[buffer].used |= survey->when;
    survey->buffers[buffer].written |= written ? survey->when : 0;
    use_layout(survey, tensor);
    use_layout(survey, survey->plan->buffers[buffer]->tensor);
}

static bool is_number(Pb__Operand__Kind kind)
{
    return kind == PB__OPERAND__KIND__NUMBER || kind == PB__OPERAND__KIND__BOOLEAN;
}

static void use_numbers(struct survey *survey, Pb__Operand *const *operands, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        use_scalars(survey, &operands[i]->index, is_number(operands[i]->kind));
        use_numbers(survey, operands[i]->items, operands[i]->n_items);
    }
}

/* Takes the name. */
static void bind_symbol(struct survey *survey, uint32_t scalar, char *name)
{
    struct scalar_facts *facts = &survey->scalars[scalar];
    survey->out_of_memory |= !name;
    if (!name || facts->name || !scalar_is_symbol(survey->plan->scalars[scalar])) {
        free(name);
        return;
    }
    facts->bound = survey->when;
    facts->name = name;
}

static void bind_shape(struct survey *survey, uint32_t index, const char *name)
{
    const Pb__Tensor *tensor = survey->plan->tensors[index];
    for (size_t d = 0; d < tensor->n_sizes; d++)
        bind_symbol(survey, tensor->sizes[d], path_printf("%s.size(%zu)", name, d));
    for (size_t d = 0; d < tensor->n_sizes; d++)
        bind_symbol(survey, tensor->strides[d], path_printf("%s.stride(%zu)", name, d));
}

static void survey_inputs(struct survey *survey)
{
    const struct ports *inputs = &survey->whole->inputs;
    survey->when = BEFORE;
    for (size_t i = 0; i < inputs->count; i++) {
        if (is_number(inputs->items[i].kind))
            bind_symbol(survey, inputs->items[i].index, strdup(inputs->items[i].name));
    }
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->items[i].kind == PB__OPERAND__KIND__TENSOR)
            bind_shape(survey, inputs->items[i].index, inputs->items[i].name);
    }
}

static void survey_results(struct survey *survey, const Pb__Step__Host *host, const char *name)
{
    for (size_t i = 0; i < host->n_results; i++) {
        const Pb__Operand *result = host->results[i];
        AUTO_FREE char *own = host->n_results > 1 ? path_printf("%s[%zu]", name, i) : strdup(name);
        if (!own)
            survey->out_of_memory = true;
        else if (result->kind == PB__OPERAND__KIND__TENSOR)
            bind_shape(survey, result->index, own);
        else if (is_number(result->kind))
            bind_symbol(survey, result->index, TAKE(own));
    }
}

static void survey_step(struct survey *survey, size_t index)
{
    const Pb__Step *step = survey->plan->steps[index];
    const compiled_step *described = &survey->whole->artifact->steps[index];
    size_t nodes = described->node_count;
    const char *name = nodes > 0 ? described->nodes[nodes - 1]->name : described->name;
    step_visit_tensors(step, use_tensor, survey);
    if (step->call) {
        use_scalars(survey, step->call->scalars, step->call->n_scalars);
        use_scalars(survey, (uint32_t[]){ step->call->items, step->call->work }, 2);
        use_scalars(survey, &step->call->scratch, step->call->has_scratch);
        use_scalars(survey, &step->call->grain, step->call->has_grain);
    } else if (step->host) {
        use_numbers(survey, step->host->arguments, step->host->n_arguments);
        use_numbers(survey, step->host->results, step->host->n_results);
        survey_results(survey, step->host, name);
    } else if (step->item) {
        use_scalars(survey, &step->item->scalar, 1);
        bind_symbol(survey, step->item->scalar, strdup(name));
    } else {
        use_scalars(survey, &step->check->condition, 1);
    }
}

/* Where a node has several buffers, the last holds its value and gets its plain name. */
static void name_buffers(struct survey *survey)
{
    for (size_t i = survey->plan->n_buffers; i-- > 0;) {
        const Pb__Buffer *buffer = survey->plan->buffers[i];
        if (buffer->has_node && survey->node_buffers[buffer->node]++ == 0)
            survey->buffer_names[i] = strdup(survey->whole->artifact->nodes[buffer->node].name);
        else
            survey->buffer_names[i] = path_printf("buffer.%zu", i);
        survey->out_of_memory |= !survey->buffer_names[i];
    }
}

static void add_port(struct survey *survey, struct ports *ports, Pb__Operand__Kind kind,
                     uint32_t index, const char *name)
{
    survey->out_of_memory |= !ports_add(ports, kind, index, strdup(name));
}

static void add_tensor(struct survey *survey, struct ports *ports, uint32_t tensor,
                       const char *name)
{
    use_layout(survey, tensor);
    add_port(survey, ports, PB__OPERAND__KIND__TENSOR, tensor, name);
}

/* Adds the graph's own ports whose buffer passes the test. */
static void add_graph_ports(struct survey *survey, struct ports *to, const struct ports *from,
                            bool (*wanted)(const struct buffer_facts *facts))
{
    for (size_t i = 0; i < from->count; i++) {
        const struct port *port = &from->items[i];
        if (port->kind == PB__OPERAND__KIND__TENSOR &&
            wanted(&survey->buffers[survey->plan->tensors[port->index]->buffer]))
            add_tensor(survey, to, port->index, port->name);
    }
}

static bool is_used(const struct buffer_facts *facts)
{
    return facts->used & DURING;
}

static bool is_finished(const struct buffer_facts *facts)
{
    return (facts->written & (DURING | AFTER)) == DURING;
}

static void add_tensor_ports(struct survey *survey, compiled_program *region)
{
    survey->when = DURING;
    add_graph_ports(survey, &region->inputs, &survey->whole->inputs, is_used);
    for (size_t i = 0; i < survey->plan->n_buffers; i++) {
        const struct buffer_facts *facts = &survey->buffers[i];
        uint32_t tensor = survey->plan->buffers[i]->tensor;
        if (survey->whole->uses[i].input >= 0)
            continue;
        if (is_used(facts) && (facts->written & BEFORE))
            add_tensor(survey, &region->inputs, tensor, survey->buffer_names[i]);
        if ((facts->written & DURING) && (facts->used & AFTER))
            add_tensor(survey, &region->outputs, tensor, survey->buffer_names[i]);
    }
    add_graph_ports(survey, &region->outputs, &survey->whole->outputs, is_finished);
}

static void spread_uses(struct survey *survey)
{
    for (size_t i = survey->plan->n_scalars; i-- > 0;) {
        const Pb__Scalar *scalar = survey->plan->scalars[i];
        survey->when = survey->scalars[i].used;
        use_scalars(survey, (uint32_t[]){ scalar->left, scalar->right },
                    scalar_operand_count(scalar->op));
    }
}

static void add_scalar_ports(struct survey *survey, compiled_program *region)
{
    for (size_t i = 0; i < region->inputs.count; i++) {
        const Pb__Tensor *tensor = survey->plan->tensors[region->inputs.items[i].index];
        for (size_t d = 0; d < tensor->n_sizes; d++)
            survey->scalars[tensor->sizes[d]].in_input_shape = true;
    }
    spread_uses(survey);
    for (size_t i = 0; i < survey->plan->n_scalars; i++) {
        const struct scalar_facts *facts = &survey->scalars[i];
        if (facts->bound == BEFORE && (facts->used & DURING) && !facts->in_input_shape)
            add_port(survey, &region->inputs, PB__OPERAND__KIND__NUMBER, i, facts->name);
        if (facts->bound == DURING && (facts->used & AFTER))
            add_port(survey, &region->outputs, PB__OPERAND__KIND__NUMBER, i, facts->name);
    }
}

static void survey_free(struct survey *survey)
{
    for (size_t i = 0; survey->buffer_names && i < survey->plan->n_buffers; i++)
        free(survey->buffer_names[i]);
    for (size_t i = 0; survey->scalars && i < survey->plan->n_scalars; i++)
        free(survey->scalars[i].name);
    free(survey->buffers);
    free(survey->scalars);
    free(survey->node_buffers);
    free(survey->buffer_names);
}

bool region_find_ports(compiled_program *region, const compiled_program *whole)
{
    const Pb__Plan *plan = whole->plan;
    CLEANUP(survey_free)
    struct survey survey = {
        .whole = whole,
        .plan = plan,
        .buffers = calloc(plan->n_buffers + 1, sizeof *survey.buffers),
        .scalars = calloc(plan->n_scalars + 1, sizeof *survey.scalars),
        .node_buffers = calloc(whole->artifact->message->n_nodes + 1, sizeof(uint32_t)),
        .buffer_names = calloc(plan->n_buffers + 1, sizeof *survey.buffer_names),
    };
    if (!survey.buffers || !survey.scalars || !survey.node_buffers || !survey.buffer_names)
        return false;
    survey_inputs(&survey);
    for (size_t i = 0; i < plan->n_steps; i++) {
        survey.when = i < region->first_step ? BEFORE : i < region->end_step ? DURING : AFTER;
        survey_step(&survey, i);
    }

    /* A later region may finish an output whose shape has this one's symbols. */
    survey.when = AFTER;
    use_numbers(&survey, plan->outputs, plan->n_outputs);
    for (size_t i = 0; i < plan->n_outputs; i++) {
        if (plan->outputs[i]->kind == PB__OPERAND__KIND__TENSOR)
            use_layout(&survey, plan->outputs[i]->index);
    }
    name_buffers(&survey);
    if (survey.out_of_memory)
        return false;
    add_tensor_ports(&survey, region);
    add_scalar_ports(&survey, region);
    return !survey.out_of_memory;
}
