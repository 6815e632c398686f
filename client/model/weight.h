/* A parameter, buffer or constant of a model. */
#pragma once

#include <dlpack/dlpack.h>

struct weight {
    char *name;      /* the path of the graph's attribute: "layers.0.weight" */
    DLTensor tensor; /* aligned to its element, with the strides that the graph states */
};
