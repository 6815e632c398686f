/* A shared object for contenders.py, which runs a compiled graph on tensors of its own process. */
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/scope.h"

struct memory {
    void *data;
    size_t size;
    int64_t *shape, *strides;
};

COMPILED_API bool run_repeatedly(const compiled_program *program, const struct memory *given,
                                 size_t repeats, const struct memory *results);

/* Copies the outputs into `results`, if that is set. */
bool run_repeatedly(const compiled_program *program, const struct memory *given, size_t repeats,
                    const struct memory *results)
{
    const compiled_signature *signature = compiled_program_signature(program);
    AUTO_FREE compiled_value *inputs = calloc(signature->input_count, sizeof *inputs);
    AUTO_FREE compiled_value *outputs = calloc(signature->output_count, sizeof *outputs);
    for (size_t i = 0; i < signature->input_count; i++) {
        inputs[i].kind = COMPILED_TENSOR;
        inputs[i].tensor = (DLTensor){ .data = given[i].data,
                                       .device = { kDLCPU, 0 },
                                       .ndim = signature->inputs[i].ndim,
                                       .dtype = signature->inputs[i].dtype,
                                       .shape = given[i].shape,
                                       .strides = given[i].strides };
    }
    compiled_error error;
    while (repeats-- > 0) {
        if (!compiled_run(program, NULL, inputs, signature->input_count, outputs,
                          signature->output_count, &error)) {
            fprintf(stderr, "%s\n", error.message);
            return false;
        }
        for (size_t i = 0; i < signature->output_count; i++) {
            const DLTensor *output = &outputs[i].tensor;
            if (results)
                memcpy(results[i].data, (char *)output->data + output->byte_offset,
                       results[i].size);
            compiled_value_release(&outputs[i]);
        }
    }
    return true;
}
