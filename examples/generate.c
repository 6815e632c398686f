/* Continues a prompt of token ids greedily. The program keeps the KV cache between its runs.
 *
 *     python generate.py && cc generate.c $(pkg-config --cflags --libs compiled) -o generate
 *     ./generate generator.artifact 504 3575 282 4649 314 */
#include <compiled_run.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NEW_TOKENS = 20
};

static void fail(const char *message)
{
    fprintf(stderr, "generate: %s\n", message);
    exit(EXIT_FAILURE);
}

static int64_t token_after(compiled_program *program, int64_t token)
{
    compiled_value input = {
        .kind = COMPILED_TENSOR,
        .keyword = "token",
        .tensor = { .data = &token, .device = { kDLCPU, 0 }, .dtype = { kDLInt, 64, 1 } },
    };
    compiled_value output;
    compiled_error error;
    if (!compiled_run(program, NULL, &input, 1, &output, 1, &error))
        fail(error.message);
    int64_t next = *(const int64_t *)((const char *)output.tensor.data + output.tensor.byte_offset);
    compiled_value_release(&output);
    return next;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        fail("usage: generate ARTIFACT TOKEN...");
    compiled_error error;
    compiled_program *program = compiled_program_open(argv[1], &error);
    if (!program)
        fail(error.message);

    int64_t token = 0;
    for (int i = 2; i < argc; i++)
        token = token_after(program, strtoll(argv[i], NULL, 10));
    for (int i = 0; i < NEW_TOKENS; i++) {
        printf("%" PRId64 "\n", token);
        token = token_after(program, token);
    }
    compiled_program_free(program);
    return EXIT_SUCCESS;
}
