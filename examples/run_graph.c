/* Compiles a graph whose inputs are f32 tensors, runs it on made-up numbers and prints the start of
 * each output.
 *
 *     cc run_graph.c $(pkg-config --cflags --libs compiled) -o run_graph && ./run_graph mlp.txt */
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SYMBOLIC_SIZE = 4,
    MOST_DIMENSIONS = 16,
    SHOWN_ELEMENTS = 4,
};

static void fail(const char *message)
{
    fprintf(stderr, "run_graph: %s\n", message);
    exit(EXIT_FAILURE);
}

static compiled_program *compile(const char *path)
{
    char *text = NULL;
    size_t capacity;
    FILE *file = fopen(path, "r");
    ssize_t size = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (size < 0)
        fail("cannot read the graph");
    fclose(file);

    compiled_error error;
    compiled_client *client = compiled_connect(NULL, &error);
    compiled_job *job = client ? compiled_submit_graph(client, text, size, path, &error) : NULL;
    compiled_program *program = job ? compiled_program_from_job(job, &error) : NULL;
    if (!program)
        fail(error.message);
    compiled_job_free(job);
    compiled_disconnect(client);
    free(text);
    return program;
}

struct made_up {
    int64_t shape[MOST_DIMENSIONS];
    float data[];
};

static compiled_value make_up(const compiled_port *port)
{
    if (port->kind != COMPILED_TENSOR)
        return (compiled_value){ .kind = COMPILED_INTEGER, .integer = SYMBOLIC_SIZE };
    struct made_up header = { 0 };
    int64_t count = 1;
    for (int d = 0; d < port->ndim; d++) {
        header.shape[d] = port->shape[d] == COMPILED_UNKNOWN ? SYMBOLIC_SIZE : port->shape[d];
        count *= header.shape[d];
    }
    struct made_up *memory = malloc(sizeof header + count * sizeof(float));
    *memory = header;
    for (int64_t i = 0; i < count; i++)
        memory->data[i] = (float)(i % 7) / 7;
    return (compiled_value){
        .kind = COMPILED_TENSOR,
        .tensor = { memory->data,
                    { kDLCPU, 0 },
                    port->ndim,
                    { kDLFloat, 32, 1 },
                    memory->shape,
                    NULL,
                    0 },
        .handle = memory,
        .release = free,
    };
}

static void print(const char *name, const DLTensor *tensor)
{
    if (!tensor->data || tensor->dtype.code != kDLFloat || tensor->dtype.bits != 32)
        return;
    const float *first = (const float *)((const char *)tensor->data + tensor->byte_offset);
    int last = tensor->ndim - 1;
    printf("output %s:", name);
    for (int64_t i = 0; i < SHOWN_ELEMENTS && i < (last < 0 ? 1 : tensor->shape[last]); i++)
        printf(" %.4f", first[last < 0 ? 0 : i * tensor->strides[last]]);
    putchar('\n');
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fail("usage: run_graph GRAPH");
    compiled_program *program = compile(argv[1]);
    const compiled_signature *signature = compiled_program_signature(program);
    size_t input_count = signature->input_count, output_count = signature->output_count;

    compiled_value *inputs = calloc(input_count + output_count + 1, sizeof *inputs);
    compiled_value *outputs = inputs + input_count;
    for (size_t i = 0; i < input_count; i++)
        inputs[i] = make_up(&signature->inputs[i]);
    compiled_error error;
    if (!compiled_run(program, NULL, inputs, input_count, outputs, output_count, &error))
        fail(error.message);
    for (size_t i = 0; i < output_count; i++)
        print(signature->outputs[i].name, &outputs[i].tensor);

    for (size_t i = 0; i < input_count + output_count; i++)
        compiled_value_release(&inputs[i]);
    free(inputs);
    compiled_program_free(program);
    return EXIT_SUCCESS;
}
