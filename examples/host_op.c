/* Runs a graph with an op that the compiler does not know, and carries that op out in a callback.
 *
 *     cc host_op.c $(pkg-config --cflags --libs compiled) -o host_op && ./host_op */
#include <compiled_graph.h>
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LENGTH = 4
};

static void require(bool succeeded, const compiled_error *error)
{
    if (succeeded)
        return;
    fprintf(stderr, "host_op: %s\n", error->message);
    exit(EXIT_FAILURE);
}

/* reverse(x * 2) + 1 */
static compiled_graph *build(void)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[4]");
    x = COMPILED_CALL(graph, "aten.mul.Tensor", x, compiled_int(2));
    x = compiled_graph_typed(graph, COMPILED_CALL(graph, "mylib.reverse.default", x), "f32[4]");
    COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.add.Tensor", x, compiled_int(1)));
    return graph;
}

static float *elements(const compiled_value *value)
{
    return (float *)((char *)value->tensor.data + value->tensor.byte_offset);
}

/* With several host ops, call->step->name says which one this is. */
static bool reverse(void *context, compiled_call *call, compiled_error *error)
{
    (void)context;
    if (!compiled_call_allocate(call, 0, NULL, error))
        return false;
    for (int i = 0; i < LENGTH; i++)
        elements(&call->results[0])[i] = elements(&call->arguments[0])[LENGTH - 1 - i];
    return true;
}

int main(void)
{
    compiled_error error;
    compiled_client *client = compiled_connect(NULL, &error);
    require(client != NULL, &error);
    compiled_graph *graph = build();
    compiled_job *job = compiled_graph_submit(client, graph, NULL, &error);
    require(job != NULL, &error);
    compiled_program *program = compiled_program_from_job(job, &error);
    require(program != NULL, &error);

    float x[LENGTH] = { 1, 2, 3, 4 };
    int64_t shape[] = { LENGTH };
    DLTensor tensor = { x, { kDLCPU, 0 }, 1, { kDLFloat, 32, 1 }, .shape = shape };
    compiled_value input = { COMPILED_TENSOR, .tensor = tensor }, output;
    compiled_host host = { .call = reverse };
    require(compiled_run(program, &host, &input, 1, &output, 1, &error), &error);
    const float *y = elements(&output);
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    compiled_value_release(&output);

    compiled_program_free(program);
    compiled_job_free(job);
    compiled_graph_free(graph);
    compiled_disconnect(client);
    return EXIT_SUCCESS;
}
