/* libcompiled's models: a graph together with its weights, as torch.export.save writes one.
 *
 *     compiled_model *model = compiled_model_open("model.pt2", &error);
 *     compiled_model_save(client, model, NULL, "model.artifact", &error);
 *
 * The daemon sees only the graph. To run the artifact takes only compiled_run.h. */
#ifndef COMPILED_MODEL_H
#define COMPILED_MODEL_H

#include <compiled_run.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct compiled_model compiled_model;

/* Zero in any field is its default. */
typedef struct compiled_model_options {
    const char *label;           /* the job's name in `compilectl status` and `why` */
    const char *targets;         /* such as "avx512,avx2"; by default this CPU's */
    const char *const *split_on; /* steering keys, ended by NULL */
    bool allows_callbacks;       /* else it is an error that a host op would need one */
} compiled_model_options;

/* Maps a .pt2 file, which must not be written over while the model or its programs last. The caller
 * owns the model. */
COMPILED_API compiled_model *compiled_model_open(const char *path, compiled_error *error);

/* `model` may be NULL. Its programs stay valid. */
COMPILED_API void compiled_model_free(compiled_model *model);

/* These two wait for the daemon, and `options` may be NULL. The first gives a program that the
 * caller owns. The second writes an artifact that holds the code and the packed weights. */
COMPILED_API compiled_program *compiled_model_compile(compiled_client *client,
                                                      const compiled_model *model,
                                                      const compiled_model_options *options,
                                                      compiled_error *error);
COMPILED_API bool compiled_model_save(compiled_client *client, const compiled_model *model,
                                      const compiled_model_options *options, const char *path,
                                      compiled_error *error);

#ifdef __cplusplus
}
#endif

#endif
