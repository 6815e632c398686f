/* Usage: first_result ARTIFACT INPUT OUTPUT
 * A deployed program: runs a model once, from one file of raw elements to another. Prints the most
 * memory that it has had resident, in kB. */
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>

static void require(bool holds, const char *message)
{
    if (holds)
        return;
    fprintf(stderr, "first_result: %s\n", message);
    exit(EXIT_FAILURE);
}

static size_t size_of(const compiled_port *port)
{
    size_t size = port->dtype.bits / 8;
    for (int d = 0; d < port->ndim; d++)
        size *= port->shape[d];
    return size;
}

static void print_peak_memory(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256], peak[32];
    while (status && fgets(line, sizeof line, status)) {
        if (sscanf(line, "VmHWM: %31s", peak) == 1)
            puts(peak);
    }
}

int main(int argc, char **argv)
{
    require(argc == 4, "give an artifact, an input and an output");
    compiled_error error;
    compiled_program *program = compiled_program_open(argv[1], &error);
    require(program, error.message);
    const compiled_signature *signature = compiled_program_signature(program);
    const compiled_port *port = signature->inputs;
    compiled_value output, input = {
        .kind = COMPILED_TENSOR,
        .tensor = { .data = malloc(size_of(port)),
                    .device = { kDLCPU, 0 },
                    .ndim = port->ndim,
                    .dtype = port->dtype,
                    .shape = (int64_t *)port->shape },
    };
    FILE *from = fopen(argv[2], "r"), *to = fopen(argv[3], "w");
    require(from && to && fread(input.tensor.data, size_of(port), 1, from) == 1, "no input");
    require(compiled_run(program, NULL, &input, 1, &output, 1, &error), error.message);
    const char *elements = (char *)output.tensor.data + output.tensor.byte_offset;
    require(fwrite(elements, size_of(signature->outputs), 1, to) == 1, "no output");
    print_peak_memory();
    return EXIT_SUCCESS;
}
