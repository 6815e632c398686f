#include "client/run/program.h"

#include <string.h>

#include "client/run/artifact_file.h"
#include "client/run/keywords.h"
#include "client/run/layout.h"
#include "client/run/once.h"
#include "client/run/prepared.h"
#include "client/run/resident.h"
#include "shared/memory.h"
#include "shared/paths.h"

bool ports_add(struct ports *ports, Pb__Operand__Kind kind, uint32_t index, char *name)
{
    struct port *items = name ? message_grow(ports->items, ports->count, sizeof *items) : NULL;
    if (!items) {
        free(name);
        return false;
    }
    ports->items = items;
    items[ports->count++] = (struct port){ kind, index, name };
    return true;
}

static void visit_operands(Pb__Operand *const *operands, size_t count, bool written,
                           tensor_visitor *visit, void *context)
{
    for (size_t i = 0; i < count; i++) {
        if (operands[i]->kind == PB__OPERAND__KIND__TENSOR)
            visit(operands[i]->index, written, context);
        visit_operands(operands[i]->items, operands[i]->n_items, written, visit, context);
    }
}

static void visit_all(const uint32_t *tensors, size_t count, bool written, tensor_visitor *visit,
                      void *context)
{
    for (size_t i = 0; i < count; i++)
        visit(tensors[i], written, context);
}

void step_visit_tensors(const Pb__Step *step, tensor_visitor *visit, void *context)
{
    if (step->call) {
        visit_all(step->call->reads, step->call->n_reads, false, visit, context);
        visit_all(step->call->writes, step->call->n_writes, true, visit, context);
    } else if (step->host) {
        visit_operands(step->host->arguments, step->host->n_arguments, false, visit, context);
        visit_operands(step->host->results, step->host->n_results, true, visit, context);
        visit_all(step->host->writes, step->host->n_writes, true, visit, context);
    } else if (step->item) {
        visit(step->item->tensor, false, context);
    }
}

struct scan {
    compiled_program *program;
    uint32_t step;
};

static struct buffer_use *use_of(const compiled_program *program, uint32_t tensor)
{
    return &program->uses[program->plan->tensors[tensor]->buffer];
}

static void note_use(uint32_t tensor, bool written, void *context)
{
    const struct scan *scan = context;
    compiled_program *program = scan->program;
    struct buffer_use *use = use_of(program, tensor);
    use->last_use = scan->step;
    if (written) {
        use->last_write = scan->step;
        program->writes_inputs |= use->input >= 0;
    }
    if (program->code->products[scan->step])
        use->seen_by_product = true;
    else if (program->plan->steps[scan->step]->host)
        use->seen_by_callback = true;
}

static bool holds_input(const struct artifact *artifact, size_t position)
{
    return artifact->weights && artifact_attribute(artifact, position);
}

static void find_uses(compiled_program *program)
{
    const Pb__Plan *plan = program->plan;
    for (size_t i = 0; i < plan->n_buffers; i++) {
        program->uses[i] = (struct buffer_use){
            .input = -1, .output = -1, .last_use = NO_INDEX, .last_write = NO_INDEX
        };
    }
    for (size_t i = 0; i < plan->n_inputs; i++) {
        if (holds_input(program->artifact, i))
            use_of(program, plan->inputs[i]->index)->is_attribute = true;
    }
    for (size_t i = program->inputs.count; i-- > 0;) {
        if (program->inputs.items[i].kind == PB__OPERAND__KIND__TENSOR)
            use_of(program, program->inputs.items[i].index)->input = i;
    }
    for (size_t i = program->outputs.count; i-- > 0;) {
        if (program->outputs.items[i].kind == PB__OPERAND__KIND__TENSOR)
            use_of(program, program->outputs.items[i].index)->output = i;
    }
    for (size_t i = program->first_step; i < program->end_step; i++) {
        const Pb__Step__Call *call = plan->steps[i]->call;
        size_t arguments = call ? call->n_reads + call->n_writes + call->n_scalars : 0;
        if (arguments > program->most_arguments)
            program->most_arguments = arguments;
        step_visit_tensors(plan->steps[i], note_use, &(struct scan){ program, i });
    }
}

static void schedule_deaths(compiled_program *program)
{
    for (size_t i = 0; i < program->end_step - program->first_step; i++)
        program->first_to_die[i] = NO_INDEX;
    for (size_t i = 0; i < program->plan->n_buffers; i++) {
        struct buffer_use *use = &program->uses[i];
        if (use->last_use != NO_INDEX && use->input < 0 && use->output < 0 && !use->kept &&
            !use->is_attribute) {
            uint32_t *first = &program->first_to_die[use->last_use - program->first_step];
            use->next_to_die = *first;
            *first = i;
        }
    }
}

static void find_plain_buffers(compiled_program *program)
{
    for (size_t i = 0; i < program->plan->n_buffers; i++) {
        const Pb__Buffer *buffer = program->plan->buffers[i];
        const struct location *location = &program->code->locations[buffer->tensor];
        struct buffer_use *use = &program->uses[i];
        if (location->is_fixed && !buffer->has_constant && !use->kept && use->output < 0 &&
            !use->seen_by_callback && !use->seen_by_product)
            use->plain_size = location->end;
    }
}

static bool find_state(compiled_program *program)
{
    for (size_t i = 0; i < program->plan->n_inputs; i++) {
        const Pb__Operand *input = program->plan->inputs[i];
        if (holds_input(program->artifact, i) && is_state(use_of(program, input->index)) &&
            !ports_add(&program->state, input->kind, input->index,
                       strdup(artifact_attribute(program->artifact, i))))
            return false;
    }
    return true;
}

static const int64_t *describe_dimensions(const struct scalars *constants, const uint32_t *scalars,
                                          size_t rank, int64_t **next)
{
    int64_t *dimensions = *next;
    for (size_t d = 0; d < rank; d++) {
        bool known = constants->known[scalars[d]];
        dimensions[d] = known ? constants->values[scalars[d]].integer : COMPILED_UNKNOWN;
    }
    *next += rank;
    return dimensions;
}

static compiled_port *describe_ports(const compiled_program *program, const struct ports *ports,
                                     int64_t **next)
{
    const struct scalars *constants = &program->artifact->constants;
    bool inputs = ports == &program->inputs;
    compiled_port *described = calloc(ports->count + 1, sizeof *described);
    for (size_t i = 0; described && i < ports->count; i++) {
        const struct port *port = &ports->items[i];
        compiled_port *out = &described[i];
        out->name = port->name;
        out->kind = operand_kind(program->artifact, port->kind, port->index);
        out->alias_of = -1;
        if (out->kind != COMPILED_TENSOR)
            continue;
        const Pb__Tensor *tensor = program->plan->tensors[port->index];
        const struct buffer_use *use = use_of(program, port->index);
        out->dtype = dtype_to_dlpack(dtype_def(tensor->dtype));
        out->ndim = tensor->n_sizes;
        out->shape = describe_dimensions(constants, tensor->sizes, tensor->n_sizes, next);
        out->strides = describe_dimensions(constants, tensor->strides, tensor->n_sizes, next);
        out->written = ports != &program->outputs && use->last_write != NO_INDEX;
        out->frozen = inputs && use->used_once;
        out->only_once = out->frozen && !use->used_always;
        out->alias_of = inputs && use->input == (int)i ? -1 : use->input;
    }
    return described;
}

static bool describe(compiled_program *program)
{
    const struct artifact *artifact = program->artifact;
    size_t port_count = program->inputs.count + program->outputs.count + program->state.count;
    int64_t *next = program->dimensions = calloc(port_count + 1, sizeof *next * 2 * PLAN_MAX_RANK);
    if (!next)
        return false;
    program->signature = (compiled_signature){
        .graph_hash = artifact->message->graph_hash,
        .metadata_hash = artifact->message->metadata_hash,
        .input_count = program->inputs.count,
        .output_count = program->outputs.count,
        .steps = artifact->steps + program->first_step,
        .step_count = program->end_step - program->first_step,
        .regions = artifact->regions,
        .region_count = program->plan->n_regions,
        .state_count = program->state.count,
    };
    program->signature.inputs = describe_ports(program, &program->inputs, &next);
    program->signature.outputs = describe_ports(program, &program->outputs, &next);
    program->signature.state = describe_ports(program, &program->state, &next);
    return program->signature.inputs && program->signature.outputs && program->signature.state;
}

static bool analyse(compiled_program *program)
{
    program->uses = calloc(program->plan->n_buffers + 1, sizeof *program->uses);
    program->first_to_die =
        calloc(program->end_step - program->first_step + 1, sizeof *program->first_to_die);
    if (!program->uses || !program->first_to_die)
        return false;
    find_uses(program);
    if (!once_plan(program))
        return false;
    schedule_deaths(program);
    find_plain_buffers(program);
    return find_state(program) && describe(program) && keywords_index(program) &&
           prepared_new(program);
}

static bool finish(compiled_program *program, struct error *err)
{
    return (analyse(program) || error_no_memory(err)) && residents_new(program, err);
}

static compiled_program *start(struct code *code)
{
    compiled_program *program = calloc(1, sizeof *program);
    if (!program)
        return NULL;
    program->code = code_ref(code);
    program->artifact = code->artifact;
    program->plan = code->artifact->plan;
    return program;
}

/* An attribute goes by its path in the module. */
static char *input_name(const struct artifact *artifact, size_t position)
{
    const Pb__Operand *input = artifact->plan->inputs[position];
    if (!input->has_node)
        return path_printf("input_%zu", position);
    const compiled_node *node = &artifact->nodes[input->node];
    return strdup(strcmp(node->op, "get_attr") == 0 ? node->target : node->name);
}

static bool add_graph_ports(compiled_program *program)
{
    const Pb__Plan *plan = program->plan;
    bool added = true;
    for (size_t i = 0; added && i < plan->n_inputs; i++)
        added = holds_input(program->artifact, i) ||
                ports_add(&program->inputs, plan->inputs[i]->kind, plan->inputs[i]->index,
                          input_name(program->artifact, i));
    for (size_t i = 0; added && i < plan->n_outputs; i++)
        added = ports_add(&program->outputs, plan->outputs[i]->kind, plan->outputs[i]->index,
                          path_printf("%zu", i));
    return added;
}

static compiled_program *whole_graph(struct code *code, struct error *err)
{
    AUTO_RUNNABLE compiled_program *program = start(code);
    if (!program || !add_graph_ports(program)) {
        error_no_memory(err);
        return NULL;
    }
    program->end_step = program->plan->n_steps;
    return finish(program, err) ? TAKE(program) : NULL;
}

compiled_program *program_plan(struct artifact *artifact, struct error *err)
{
    struct code *code = artifact ? code_new(artifact, err) : NULL;
    compiled_program *program = code ? whole_graph(code, err) : NULL;
    code_unref(code);
    return program;
}

compiled_program *program_load(struct artifact *artifact, struct error *err)
{
    AUTO_RUNNABLE compiled_program *program = program_plan(artifact, err);
    return program && code_load_kernels(program->code, err) ? TAKE(program) : NULL;
}

compiled_program *compiled_program_from_job(compiled_job *job, compiled_error *error)
{
    return program_load(artifact_of_job(job, own_error(error)), own_error(error));
}

compiled_program *compiled_program_load(const void *artifact, size_t size, compiled_error *error)
{
    return program_load(artifact_decode(artifact, size, own_error(error)), own_error(error));
}

compiled_program *compiled_program_open(const char *path, compiled_error *error)
{
    struct artifact *artifact = artifact_open(path, own_error(error));
    if (!artifact)
        return NULL;
    compiled_program *program = program_load(artifact, own_error(error));
    if (!program)
        error_prefix(own_error(error), "%s", path);
    return program;
}

compiled_program *compiled_program_region(const compiled_program *program, size_t region,
                                          compiled_error *error)
{
    const Pb__Plan *plan = program->plan;
    if (region >= plan->n_regions) {
        error_set(own_error(error), ERR_USAGE, "there is no region %zu: the graph has %zu, from 0",
                  region, plan->n_regions);
        return NULL;
    }
    if (program->artifact->weights) {
        error_set(own_error(error), ERR_USAGE,
                  "a region of a model that holds its weights cannot run alone");
        return NULL;
    }
    AUTO_RUNNABLE compiled_program *whole = whole_graph(program->code, NULL);
    AUTO_RUNNABLE compiled_program *part = start(program->code);
    for (size_t i = 0; part && i < plan->n_steps; i++) {
        part->first_step += plan->steps[i]->region < region;
        part->end_step += plan->steps[i]->region <= region;
    }
    if (whole && part && region_find_ports(part, whole))
        return finish(part, own_error(error)) ? TAKE(part) : NULL;
    error_no_memory(own_error(error));
    return NULL;
}

static bool copy_ports(struct ports *to, const struct ports *from)
{
    for (const struct port *port = from->items; port < from->items + from->count; port++) {
        if (!ports_add(to, port->kind, port->index, strdup(port->name)))
            return false;
    }
    return true;
}

compiled_program *compiled_program_copy(const compiled_program *program, compiled_error *error)
{
    AUTO_RUNNABLE compiled_program *copy = start(program->code);
    if (copy) {
        copy->first_step = program->first_step;
        copy->end_step = program->end_step;
    }
    if (copy && copy_ports(&copy->inputs, &program->inputs) &&
        copy_ports(&copy->outputs, &program->outputs))
        return finish(copy, own_error(error)) ? TAKE(copy) : NULL;
    error_no_memory(own_error(error));
    return NULL;
}

static void free_ports(struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++)
        free(ports->items[i].name);
    free(ports->items);
}

void compiled_program_free(compiled_program *program)
{
    if (!program)
        return;
    prepared_free(program->prepared);
    residents_free(program);
    free(program->inputs_by_name);
    free_ports(&program->state);
    free((void *)program->signature.state);
    free_ports(&program->inputs);
    free_ports(&program->outputs);
    free((void *)program->signature.inputs);
    free((void *)program->signature.outputs);
    free(program->dimensions);
    free(program->uses);
    free(program->first_to_die);
    free(program->order);
    once_free(program->once);
    code_unref(program->code);
    free(program);
}

const compiled_signature *compiled_program_signature(const compiled_program *program)
{
    return &program->signature;
}
