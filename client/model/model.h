/* A graph, and the tensors that its attributes stand for. It never changes once it is made. */
#pragma once

#include <compiled_model.h>

#include "client/model/weight.h"
#include "client/run/storage.h"
#include "proto/graph.pb-c.h"

struct compiled_model {
    ProtobufCBinaryData graph;
    Pb__GraphSpec__Syntax syntax;
    const struct weight *weights;
    size_t weight_count;

    /* Null if the model only borrows all that, and so can be saved but not compiled. */
    struct storage *owner;
    const struct pt2 *archive; /* whose weights are still to be checked, or null */
};
