#include "client/model/model.h"

#include "client/lib/client.h"
#include "client/model/pt2.h"
#include "shared/memory.h"

/* Takes the handle, even if it fails. */
static compiled_model *model_new(compiled_model fields, void *handle, void (*release)(void *),
                                 struct error *err)
{
    compiled_value value = { .handle = handle, .release = release };
    if (!storage_adopt(&fields.owner, &value, NULL, err))
        return NULL;
    compiled_model *model = malloc(sizeof *model);
    if (allocated(model, err))
        *model = fields;
    else
        storage_unref(fields.owner);
    return model;
}

compiled_model *model_of_text(char *text, size_t size, Pb__GraphSpec__Syntax syntax,
                              struct error *err)
{
    compiled_model fields = {
        .graph = { size, (uint8_t *)text },
        .syntax = syntax,
        .lacks_weights = true,
    };
    return model_new(fields, text, free, err);
}

static void release_pt2(void *pt2)
{
    pt2_free(pt2);
}

compiled_model *model_of_pt2(const char *path, bool copies, struct error *err)
{
    struct pt2 *pt2 = pt2_open(path, copies, err);
    if (!pt2)
        return NULL;
    compiled_model fields = {
        .graph = pt2->program,
        .syntax = PB__GRAPH_SPEC__SYNTAX__EXPORTED_PROGRAM,
        .weights = pt2->weights,
        .weight_count = pt2->weight_count,
        .archive = pt2,
    };
    return model_new(fields, pt2, release_pt2, err);
}

compiled_model *compiled_model_open(const char *path, compiled_error *error)
{
    return model_of_pt2(path, false, own_error(error));
}

void compiled_model_free(compiled_model *model)
{
    if (model)
        storage_unref(model->owner);
    free(model);
}
