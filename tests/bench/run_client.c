/* Usage: run_client ARTIFACT INPUTS. Prints the median seconds of one call of compiled_run. */
#include <compiled_run.h>
#include <stdio.h>

#include "client/cli/safetensors.h"
#include "shared/clock.h"

enum {
    ROUNDS = 9,
    ROUND_US = 20000,
};

static double time_round(const compiled_program *program, const compiled_value *inputs,
                         compiled_value *outputs)
{
    const compiled_signature *signature = compiled_program_signature(program);
    compiled_error error;
    uint64_t began = clock_now_us(), calls = 0;
    for (uint64_t batch = 1; clock_now_us() - began < ROUND_US; calls += batch, batch *= 2) {
        for (uint64_t i = 0; i < batch; i++) {
            if (!compiled_run(program, NULL, inputs, signature->input_count, outputs,
                              signature->output_count, &error))
                g_error("%s", error.message);
            for (size_t k = 0; k < signature->output_count; k++)
                compiled_value_release(&outputs[k]);
        }
    }
    return (double)(clock_now_us() - began) / US_PER_SECOND / calls;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    compiled_error error = { .message = "usage: run_client ARTIFACT INPUTS" };
    g_autoptr(GHashTable) tensors = safetensors_table_new();
    compiled_program *program = argc == 3 ? compiled_program_open(argv[1], &error) : NULL;
    if (!program || !safetensors_read(argv[2], tensors, (struct error *)&error))
        g_error("%s", error.message);

    const compiled_signature *signature = compiled_program_signature(program);
    g_autofree compiled_value *inputs = g_new0(compiled_value, signature->input_count);
    g_autofree compiled_value *outputs = g_new0(compiled_value, signature->output_count);
    for (size_t i = 0; i < signature->input_count; i++) {
        inputs[i].kind = COMPILED_TENSOR;
        inputs[i].tensor = *(DLTensor *)g_hash_table_lookup(tensors, signature->inputs[i].name);
    }
    double times[ROUNDS];
    for (int i = 0; i < ROUNDS; i++)
        times[i] = time_round(program, inputs, outputs);
    qsort(times, ROUNDS, sizeof *times, compare_times);
    printf("%.4g\n", times[ROUNDS / 2]);
    compiled_program_free(program);
    return 0;
}
