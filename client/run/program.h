/* A run of a plan's steps, the whole graph or one region, with what can be decided before any call:
 * its ports, and when each buffer dies. Only `once`, `residents` and `prepared` change after it
 * is made. */
#pragma once

#include "client/run/code.h"

#define AUTO_RUNNABLE CLEANUP(release_runnable)
#define NO_INDEX UINT32_MAX

struct port {
    Pb__Operand__Kind kind;
    uint32_t index; /* as in an Operand */
    char *name;
};

struct ports {
    struct port *items;
    size_t count;
};

struct buffer_use {
    int input, output; /* the first port on it, or -1 */
    uint32_t last_use; /* steps, or NO_INDEX */
    uint32_t last_write;
    uint32_t next_to_die; /* the next buffer with the same last use */
    bool is_attribute;    /* of a model, so that it is no input */
    bool seen_by_callback;
    bool seen_by_product;
    bool used_once, used_always; /* by a step that runs once, and by one of every run */
    bool kept;                   /* from the steps that run once, for the program's life */
    size_t plain_size; /* of a temporary of a fixed size that only kernels use; or else 0 */
};

struct compiled_program {
    struct code *code;
    const struct artifact *artifact;
    const Pb__Plan *plan;
    size_t first_step, end_step;
    struct ports inputs, outputs, state;
    const struct port **inputs_by_name;

    struct buffer_use *uses; /* by buffer */
    uint32_t *first_to_die;  /* by step, from first_step */
    size_t most_arguments;   /* of any kernel call: its tensors and scalars */
    bool writes_inputs;

    uint32_t *order; /* of the steps: the `once_count` that run once, and then the rest */
    size_t once_count;
    struct once *once; /* null if there are none to run */

    struct residents *residents; /* null without weights */
    struct prepared *prepared;   /* null if its calls cannot be prepared */

    compiled_signature signature;
    int64_t *dimensions;
};

/* Takes the artifact, even if it fails. A null one is an error that has been reported. */
compiled_program *program_load(struct artifact *artifact, struct error *err);

/* The same without its kernels, so it cannot run until code_load_kernels. */
compiled_program *program_plan(struct artifact *artifact, struct error *err);

static inline void release_runnable(compiled_program **program)
{
    compiled_program_free(*program);
}

static inline bool is_state(const struct buffer_use *use)
{
    return use->is_attribute && use->last_write != NO_INDEX;
}

/* `has_kept` says that the steps that run once have been run. */
static inline bool input_is_needed(const compiled_program *program, size_t input, bool has_kept)
{
    const compiled_port *port = &program->signature.inputs[input];
    return port->kind != COMPILED_NONE && !(port->only_once && has_kept);
}

/* A kernel's arguments are its call's reads, and then its writes. */
static inline uint32_t call_tensor(const Pb__Step__Call *call, size_t argument)
{
    return argument < call->n_reads ? call->reads[argument]
                                    : call->writes[argument - call->n_reads];
}

/* Takes the name. False if that is null, or for want of memory. */
bool ports_add(struct ports *ports, Pb__Operand__Kind kind, uint32_t index, char *name);

/* Visits the tensors of a step; `written` covers a host op's results. */
typedef void tensor_visitor(uint32_t tensor, bool written, void *context);
void step_visit_tensors(const Pb__Step *step, tensor_visitor *visit, void *context);

/* Fills in the ports of `region`, whose steps are set, from those of the whole graph. False for
 * want of memory. */
bool region_find_ports(compiled_program *region, const compiled_program *whole);

static inline compiled_kind operand_kind(const struct artifact *artifact, Pb__Operand__Kind kind,
                                         uint32_t index)
{
    static const compiled_kind kinds[] = {
        [PB__OPERAND__KIND__NONE] = COMPILED_NONE,
        [PB__OPERAND__KIND__TENSOR] = COMPILED_TENSOR,
        [PB__OPERAND__KIND__NUMBER] = COMPILED_INTEGER,
        [PB__OPERAND__KIND__BOOLEAN] = COMPILED_BOOLEAN,
        [PB__OPERAND__KIND__STRING] = COMPILED_STRING,
        [PB__OPERAND__KIND__LIST] = COMPILED_LIST,
        [PB__OPERAND__KIND__DTYPE] = COMPILED_DTYPE,
        [PB__OPERAND__KIND__DEVICE] = COMPILED_DEVICE,
        [PB__OPERAND__KIND__LAYOUT] = COMPILED_LAYOUT,
        [PB__OPERAND__KIND__MEMORY_FORMAT] = COMPILED_MEMORY_FORMAT,
    };
    bool real = kind == PB__OPERAND__KIND__NUMBER && artifact->constants.is_real[index];
    return real ? COMPILED_REAL : kinds[kind];
}
