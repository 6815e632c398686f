/* Goes through the library's interface, and stops at the first error. Exits with 0 if every result
 * is right, 1 after an error and 2 after a wrong result. */
#include <compiled_graph.h>
#include <compiled_run.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    EXIT_WRONG = 2
};

static compiled_error error;

static void require(bool succeeded)
{
    if (!succeeded) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

/* For the functions that have no error to fill in. */
static void require_memory(bool succeeded)
{
    snprintf(error.message, sizeof error.message, "out of memory");
    require(succeeded);
    error.message[0] = '\0';
}

static void expect(bool right)
{
    if (!right)
        exit(EXIT_WRONG);
}

/* The reply is larger than the library's usual buffer. */
static void call_a_kernel(compiled_client *client)
{
    compiled_kernel kernel = {
        .source = "char table[100000] = { 7 }; int first(void) { return table[0]; }",
        .entries = (const char *[]){ "first", NULL },
    };
    compiled_job *job = compiled_submit_kernel(client, &kernel, &error);
    require(job);
    compiled_module *module = compiled_load(job, &error);
    require(module);
    int (*first)(void) = compiled_module_symbol(module, "first", &error);
    require(first);
    expect(first() == 7);
    compiled_module_free(module);
    compiled_job_free(job);
}

static bool negate(void *context, compiled_call *call, compiled_error *failure)
{
    (void)context;
    if (!compiled_call_allocate(call, 0, NULL, failure))
        return false;
    const float *from = call->arguments[0].tensor.data;
    float *to = call->results[0].tensor.data;
    for (int64_t i = 0; i < call->results[0].tensor.shape[0]; i++)
        to[i] = -from[i];
    return true;
}

static void run(const compiled_program *program)
{
    float x[] = { 1, 2 };
    compiled_value output, input = {
        COMPILED_TENSOR,
        .tensor = { x, { kDLCPU, 0 }, 1, { kDLFloat, 32, 1 }, .shape = (int64_t[]){ 2 } },
    };
    require(
        compiled_run(program, &(compiled_host){ .call = negate }, &input, 1, &output, 1, &error));
    compiled_value kept = compiled_value_retain(&output);
    require_memory(kept.kind == COMPILED_TENSOR);
    compiled_value_release(&output);
    DLManagedTensor *exported = compiled_value_export(&kept);
    require_memory(exported);
    expect(((const float *)exported->dl_tensor.data)[1] == -6);
    exported->deleter(exported);
}

static compiled_job *submit_a_graph(compiled_client *client)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[s0]");
    x = COMPILED_CALL(graph, "aten.mul.Tensor", x, compiled_int(3));
    x = compiled_graph_typed(graph, COMPILED_CALL(graph, "tour.negate.default", x), "f32[s0]");
    COMPILED_OUTPUT(graph, x);
    compiled_job *job = compiled_graph_submit(client, graph, NULL, &error);
    require(job);
    compiled_graph_free(graph);
    return job;
}

static void augment(compiled_client *client, const compiled_step *step)
{
    char frames[256];
    snprintf(frames, sizeof frames, "[{\"name\": \"%s(%zu): f\"}]", step->filename, step->line);
    size_t count;
    char *augmented = compiled_augment(client, frames, &count, &error);
    require(augmented);
    expect(count == 1 && strstr(augmented, "\"fx_node_target\":\"aten.mul.Tensor\"") &&
           strstr(augmented, "\"fx_nodes\":[\"mul\"]"));
    free(augmented);
}

static void run_a_graph(compiled_client *client)
{
    compiled_job *job = submit_a_graph(client);
    size_t size;
    void *artifact = compiled_job_artifact(job, &size, &error);
    require(artifact);
    compiled_job_free(job);
    compiled_program *program = compiled_program_load(artifact, size, &error);
    require(program);
    free(artifact);
    run(program);
    augment(client, compiled_program_signature(program)->steps);
    compiled_program *region = compiled_program_region(program, 0, &error);
    require(region);
    run(region);
    compiled_program_free(region);
    compiled_program_free(program);
}

int main(void)
{
    compiled_client *client = compiled_connect(NULL, &error);
    require(client);
    char *status = compiled_status(client, &error);
    require(status);
    free(status);
    call_a_kernel(client);
    run_a_graph(client);
    compiled_disconnect(client);
    return EXIT_SUCCESS;
}
