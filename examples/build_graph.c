/* Builds an annotated graph, prints it with its backward graph, and runs both.
 *
 *     cc build_graph.c $(pkg-config --cflags --libs compiled) -o build_graph && ./build_graph */
#include <compiled_graph.h>
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LENGTH = 4
};

static void fail(const compiled_error *error)
{
    fprintf(stderr, "build_graph: %s\n", error->message);
    exit(EXIT_FAILURE);
}

/* (sin(x) - 2) * 2, in two pipeline stages, for any length. */
static compiled_graph *build(void)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[s0]");
    {
        COMPILED_SCOPE(graph, "{\"pp_stage\": 0}");
        {
            COMPILED_SCOPE(graph, "{\"fsdp_bucket\": 0}");
            x = COMPILED_CALL(graph, "aten.sin.default", x);
        }
        x = COMPILED_CALL(graph, "aten.sub.Tensor", x, compiled_int(2));
    }
    compiled_graph_enter_key(graph, "pp_stage", compiled_int(1));
    x = COMPILED_CALL(graph, "aten.mul.Tensor", x, compiled_int(2));
    compiled_graph_leave(graph);
    COMPILED_OUTPUT(graph, x);
    return graph;
}

static void print(compiled_client *client, const compiled_graph *graph)
{
    compiled_error error;
    compiled_graph_options options = { .joint = true, .as_text = true };
    char *document = compiled_graph_document(graph, &error);
    char *text =
        document ? compiled_transform_graph(client, document, strlen(document), &options, &error)
                 : NULL;
    if (!text)
        fail(&error);
    puts(text);
    free(text);
    free(document);
}

static void run(const compiled_program *program)
{
    float x[LENGTH] = { 0, 1, 2, 3 }, tangents[LENGTH] = { 1, 1, 1, 1 };
    int64_t shape[] = { LENGTH };
    DLDataType f32 = { kDLFloat, 32, 1 };
    compiled_value inputs[] = {
        { COMPILED_TENSOR, .tensor = { x, { kDLCPU, 0 }, 1, f32, .shape = shape } },
        { COMPILED_TENSOR, .tensor = { tangents, { kDLCPU, 0 }, 1, f32, .shape = shape } },
    };
    compiled_value outputs[2];
    compiled_error error;
    if (!compiled_run(program, NULL, inputs, 2, outputs, 2, &error))
        fail(&error);

    const float *y = outputs[0].tensor.data, *gradient = outputs[1].tensor.data;
    for (int i = 0; i < LENGTH; i++)
        printf("x = %g: y = %.4f, dy/dx = %.4f\n", x[i], y[i], gradient[i]);
    compiled_value_release(&outputs[0]);
    compiled_value_release(&outputs[1]);
}

int main(void)
{
    compiled_error error;
    compiled_client *client = compiled_connect(NULL, &error);
    if (!client)
        fail(&error);
    compiled_graph *graph = build();
    print(client, graph);

    compiled_graph_options options = { .joint = true };
    compiled_job *job = compiled_graph_submit(client, graph, &options, &error);
    compiled_program *program = job ? compiled_program_from_job(job, &error) : NULL;
    if (!program)
        fail(&error);
    run(program);

    compiled_program_free(program);
    compiled_job_free(job);
    compiled_graph_free(graph);
    compiled_disconnect(client);
    return EXIT_SUCCESS;
}
