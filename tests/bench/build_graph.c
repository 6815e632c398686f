/* Builds a chain of annotated calls and its document, and prints the seconds of each round. */
#include <compiled_graph.h>

#include <stdio.h>
#include <stdlib.h>

#include "shared/clock.h"

enum {
    ROUNDS = 3,
    CALLS_IN_A_LAYER = 2,
};

static char *build(long calls)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[64, 256]");
    for (long layer = 0; layer < calls / CALLS_IN_A_LAYER; layer++) {
        compiled_graph_enter_key(graph, "layer", compiled_int(layer));
        compiled_arg half = COMPILED_CALL(graph, "aten.mul.Tensor", x, compiled_float(0.5));
        x = COMPILED_CALL(graph, "aten.add.Tensor", x, half);
        compiled_graph_leave(graph);
    }
    COMPILED_OUTPUT(graph, x);
    char *document = compiled_graph_document(graph, NULL);
    compiled_graph_free(graph);
    return document;
}

int main(int argc, char **argv)
{
    for (int round = 0; argc == 2 && round < ROUNDS; round++) {
        uint64_t start = clock_now_us();
        char *document = build(strtol(argv[1], NULL, 10));
        if (!document)
            return EXIT_FAILURE;
        printf("%f\n", (double)(clock_now_us() - start) / 1e6);
        free(document);
    }
    return argc == 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
