/* Graphs for tests: their text, their programs, and tensors to run them on. As in support.h, what
 * these return belongs to the sandbox. */
#pragma once

#include <compiled_run.h>

#include "shared/dtype.h"
#include "tests/support/support.h"

/* GRAPH("x: \"f32[4]\"", LINE("y = torch.ops.aten.sin.default(x)") LINE("return (y,)")) */
#define GRAPH(parameters, body) \
    "class GraphModule(torch.nn.Module):\n    def forward(self, " parameters "):\n" body
#define LINE(text) "        " text "\n"
#define ATEN(name, call) LINE(name " = torch.ops.aten." call)

/* The comment before a node. `code` is said to be at that line of model.py. */
#define FROM(annotations, line, code) \
    "\n" LINE("# Annotation: " annotations " File: model.py:" #line " in forward, code: " code)

/* A contiguous tensor that borrows its data and the enclosing block's shape. */
#define TENSOR(dtype, data, ...)                          \
    tensor_value(dtype, data, (int64_t[]){ __VA_ARGS__ }, \
                 sizeof((int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t))
compiled_value tensor_value(enum dtype dtype, const void *data, int64_t *shape, int rank);

/* An element, by its position in row-major order. */
double tensor_at(const DLTensor *tensor, int64_t position);
int64_t tensor_count(const DLTensor *tensor);

/* Equal within the defaults of torch.testing.assert_close for the tensor's type. */
bool is_close(double actual, double expected, DLDataType dtype);

#define assert_elements(value, ...)                                                      \
    assert_elements_are((DLTensor[]){ (value).tensor }, (const double[]){ __VA_ARGS__ }, \
                        sizeof((const double[]){ __VA_ARGS__ }) / sizeof(double))
void assert_elements_are(const DLTensor *tensor, const double *expected, int64_t count);

/* A group's setup: a sandbox with a daemon of one worker. */
int graphs_setup(void **state);

compiled_program *sandbox_program(struct sandbox *box, const char *text);

/* Runs a program that must succeed, and returns its outputs; or one that must fail, and returns the
 * message. */
compiled_value *sandbox_outputs(struct sandbox *box, const compiled_program *program,
                                const compiled_host *host, const compiled_value *inputs);
const char *sandbox_run_error(struct sandbox *box, const compiled_program *program,
                              const compiled_host *host, const compiled_value *inputs);

/* A safetensors file, as a table from names to `DLTensor *`. */
GHashTable *sandbox_tensors(struct sandbox *box, const char *path);
