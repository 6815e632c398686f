/* Goes through the library's interface, and stops at the first error. Exits with 0 if every result
 * is right, 1 after an error and 2 after a wrong result. */
#include <compiled_graph.h>
#include <stdio.h>
#include <stdlib.h>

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

int main(void)
{
    compiled_client *client = compiled_connect(NULL, &error);
    require(client);
    char *status = compiled_status(client, &error);
    require(status);
    free(status);
    call_a_kernel(client);
    compiled_job *job = submit_a_graph(client);
    require(compiled_job_wait(job, -1, &error));
    compiled_job_free(job);
    compiled_disconnect(client);
    return EXIT_SUCCESS;
}
