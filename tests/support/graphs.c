#include "tests/support/graphs.h"

#include <math.h>

#include "client/cli/safetensors.h"
#include "client/run/element.h"
#include "client/run/layout.h"

compiled_value tensor_value(enum dtype dtype, const void *data, int64_t *shape, int rank)
{
    return (compiled_value){
        .kind = COMPILED_TENSOR,
        .tensor = { (void *)data,
                    { kDLCPU, 0 },
                    rank,
                    dtype_to_dlpack(dtype_def(dtype)),
                    shape,
                    NULL,
                    0 },
    };
}

int64_t tensor_count(const DLTensor *tensor)
{
    int64_t count = 1;
    for (int d = 0; d < tensor->ndim; d++)
        count *= tensor->shape[d];
    return count;
}

double tensor_at(const DLTensor *tensor, int64_t position)
{
    int64_t offset = tensor->strides ? 0 : position;
    for (int d = tensor->ndim - 1; tensor->strides && d >= 0; d--) {
        offset += position % tensor->shape[d] * tensor->strides[d];
        position /= tensor->shape[d];
    }
    enum dtype dtype = dtype_from_dlpack(tensor->dtype);
    return element_real(dtype, tensor_first_element(tensor) + offset * dtype_def(dtype)->size);
}

bool is_close(double actual, double expected, DLDataType dtype)
{
    static const struct {
        double relative, absolute;
    } tolerances[DTYPE_LIMIT] = {
        [DTYPE_F16] = { 1e-3, 1e-5 },
        [DTYPE_BF16] = { 1.6e-2, 1e-5 },
        [DTYPE_F32] = { 1.3e-6, 1e-5 },
        [DTYPE_F64] = { 1e-7, 1e-7 },
    };
    enum dtype type = dtype_from_dlpack(dtype);
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <=
           tolerances[type].absolute + tolerances[type].relative * fabs(expected);
}

void assert_elements_are(const DLTensor *tensor, const double *expected, int64_t count)
{
    assert_int_equal(tensor_count(tensor), count);
    for (int64_t i = 0; i < count; i++) {
        if (!is_close(tensor_at(tensor, i), expected[i], tensor->dtype))
            fail_msg("element %ld is %.9g, not %.9g", (long)i, tensor_at(tensor, i), expected[i]);
    }
}

int graphs_setup(void **state)
{
    sandbox_setup(state);
    sandbox_start(*state, "--workers", "1", NULL);
    return 0;
}

compiled_program *sandbox_program(struct sandbox *box, const char *text)
{
    compiled_error error;
    AUTO_JOB compiled_job *job =
        compiled_compile_graph(sandbox_client(box), text, strlen(text), NULL, &error);
    assert_ok(job, error);
    compiled_program *program = compiled_program_from_job(job, &error);
    assert_ok(program, error);
    return sandbox_own(box, program, (GDestroyNotify)compiled_program_free);
}

static bool run(struct sandbox *box, const compiled_program *program, const compiled_host *host,
                const compiled_value *inputs, compiled_value **outputs, compiled_error *error)
{
    const compiled_signature *signature = compiled_program_signature(program);
    *outputs = sandbox_own(box, g_new0(compiled_value, signature->output_count + 1), g_free);
    for (size_t i = 0; i < signature->output_count; i++)
        sandbox_own(box, &(*outputs)[i], (GDestroyNotify)compiled_value_release);
    return compiled_run(program, host, inputs, signature->input_count, *outputs,
                        signature->output_count, error);
}

compiled_value *sandbox_outputs(struct sandbox *box, const compiled_program *program,
                                const compiled_host *host, const compiled_value *inputs)
{
    compiled_error error;
    compiled_value *outputs;
    assert_ok(run(box, program, host, inputs, &outputs, &error), error);
    return outputs;
}

const char *sandbox_run_error(struct sandbox *box, const compiled_program *program,
                              const compiled_host *host, const compiled_value *inputs)
{
    compiled_error error;
    compiled_value *outputs;
    assert_false(run(box, program, host, inputs, &outputs, &error));
    assert_int_equal(outputs[0].kind, COMPILED_NONE);
    return sandbox_printf(box, "%s", error.message);
}

GHashTable *sandbox_tensors(struct sandbox *box, const char *path)
{
    struct error err;
    GHashTable *table = safetensors_table_new();
    assert_ok(safetensors_read(path, table, &err), err);
    return sandbox_own(box, table, (GDestroyNotify)g_hash_table_unref);
}
