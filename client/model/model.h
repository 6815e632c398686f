/* A graph, and the tensors that its attributes stand for. It never changes once it is made. */
#pragma once

#include <compiled_model.h>

#include "client/model/weight.h"
#include "client/run/storage.h"
#include "proto/graph.pb-c.h"

#define AUTO_MODEL CLEANUP(release_model)

struct compiled_model {
    ProtobufCBinaryData graph;
    Pb__GraphSpec__Syntax syntax;
    const struct weight *weights;
    size_t weight_count;
    bool lacks_weights; /* it is only a graph, whose attributes stay inputs */

    /* Null if the model only borrows all that, so that its programs may not outlive it. */
    struct storage *owner;
    const struct pt2 *archive; /* whose weights are still to be checked, or null */
};

/* A model that lacks weights. Takes the text, even if it fails. */
compiled_model *model_of_text(char *text, size_t size, Pb__GraphSpec__Syntax syntax,
                              struct error *err);

/* If it `copies` the weights, the file may then be written over, as torch.export.save does. */
compiled_model *model_of_pt2(const char *path, bool copies, struct error *err);

static inline void release_model(compiled_model **model)
{
    compiled_model_free(*model);
}
