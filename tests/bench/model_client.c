/* For export.py, through ctypes: repeated runs of a model with one input and one output. */
#include "client/run/program.h"
#include "tests/bench/timing.h"

COMPILED_API compiled_program *open_model(const char *path, bool without_kernels);
COMPILED_API void run_model(const compiled_program *program, void *data, int threads, long repeats);

static int do_nothing(void *const *data, const int64_t *scalars, int64_t begin, int64_t end,
                      void *scratch)
{
    (void)data, (void)scalars, (void)begin, (void)end, (void)scratch;
    return 0;
}

compiled_program *open_model(const char *path, bool without_kernels)
{
    compiled_error error;
    compiled_program *program = compiled_program_open(path, &error);
    require(program, &error);
    for (size_t i = 0; without_kernels && i < program->plan->n_kernels; i++)
        program->code->kernels[i] = do_nothing;
    return program;
}

void run_model(const compiled_program *program, void *data, int threads, long repeats)
{
    const compiled_port *port = program->signature.inputs;
    compiled_host host = { .threads = threads };
    compiled_value output, input = {
        .kind = COMPILED_TENSOR,
        .keyword = port->name,
        .tensor = { data, { kDLCPU, 0 }, port->ndim, port->dtype, (int64_t *)port->shape, NULL, 0 },
    };
    compiled_error error;
    for (long i = 0; i < repeats; i++) {
        require(compiled_run(program, &host, &input, 1, &output, 1, &error), &error);
        compiled_value_release(&output);
    }
}
