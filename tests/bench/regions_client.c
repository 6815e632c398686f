/* A shared object for regions.py, which runs a compiled graph on tensors of its own process. */
#include <compiled_run.h>
#include <stdlib.h>
#include <string.h>

#include "shared/scope.h"

COMPILED_API bool run_repeatedly(const compiled_program *program, void *const *data, size_t repeats,
                                 void *const *results, const size_t *result_sizes);

/* `data` has the first element of each input. Copies the outputs into `results`, if that is set. */
bool run_repeatedly(const compiled_program *program, void *const *data, size_t repeats,
                    void *const *results, const size_t *result_sizes)
{
    const compiled_signature *signature = compiled_program_signature(program);
    AUTO_FREE compiled_value *inputs = calloc(signature->input_count, sizeof *inputs);
    AUTO_FREE compiled_value *outputs = calloc(signature->output_count, sizeof *outputs);
    for (size_t i = 0; i < signature->input_count; i++) {
        const compiled_port *port = &signature->inputs[i];
        inputs[i].kind = COMPILED_TENSOR;
        inputs[i].tensor = (DLTensor){ .data = data[i],
                                       .device = { kDLCPU, 0 },
                                       .ndim = port->ndim,
                                       .dtype = port->dtype,
                                       .shape = (int64_t *)port->shape,
                                       .strides = (int64_t *)port->strides };
    }
    while (repeats-- > 0) {
        if (!compiled_run(program, NULL, inputs, signature->input_count, outputs,
                          signature->output_count, NULL))
            return false;
        for (size_t i = 0; i < signature->output_count; i++) {
            const DLTensor *output = &outputs[i].tensor;
            if (results)
                memcpy(results[i], (char *)output->data + output->byte_offset, result_sizes[i]);
            compiled_value_release(&outputs[i]);
        }
    }
    return true;
}
