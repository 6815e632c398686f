#include "client/model/save.h"

#define XXH_INLINE_ALL
#include <search.h>
#include <string.h>
#include <xxhash.h>

#include "client/run/artifact_file.h"
#include "client/run/bundle.h"
#include "client/run/once.h"
#include "client/run/resident.h"
#include "proto/bundle.pb-c.h"
#include "shared/cpu.h"
#include "shared/io.h"
#include "shared/memory.h"

/* Bytes that the file has already. */
struct written {
    XXH128_hash_t hash;
    uint64_t offset;
};

struct writer {
    const struct build *build;
    const char *path;
    int fd;
    uint64_t size;
    void *written; /* a search tree, by hash */
    Pb__Bundle *bundle;
};

static bool append(struct writer *writer, const void *data, size_t size, struct error *err)
{
    writer->size += size;
    return io_write_all(writer->fd, data, size) ||
           error_set_errno(err, "cannot write %s", writer->path);
}

/* Tied weights, and those that two targets pack alike, are stored once. */
static bool append_tensor(struct writer *writer, struct contents contents, uint64_t *offset,
                          struct error *err)
{
    static const char padding[STORAGE_ALIGNMENT];
    size_t gap = -writer->size % STORAGE_ALIGNMENT;
    AUTO_FREE struct written *fresh = malloc(sizeof *fresh);
    if (!allocated(fresh, err))
        return false;
    *fresh = (struct written){ XXH3_128bits(contents.data, contents.size), writer->size + gap };
    struct written **found = tsearch(fresh, &writer->written, XXH128_cmp);
    if (!allocated(found, err))
        return false;
    *offset = (*found)->offset;
    if (*found != fresh)
        return true;
    fresh = NULL;
    return append(writer, padding, gap, err) && append(writer, contents.data, contents.size, err);
}

static bool is_all_zeros(struct contents contents)
{
    return contents.size == 0 || (contents.data[0] == 0 &&
                                  memcmp(contents.data, contents.data + 1, contents.size - 1) == 0);
}

static bool add_buffer(struct writer *writer, Pb__Variant *variant, uint32_t buffer,
                       struct contents contents, bool changes, struct error *err)
{
    Pb__StoredBuffer *stored = message_new(&pb__stored_buffer__descriptor);
    if (!allocated(stored, err))
        return false;
    variant->buffers[variant->n_buffers++] = stored;
    stored->buffer = buffer;
    stored->size = contents.size;
    if (contents.size == 0 || (changes && is_all_zeros(contents)))
        return true;
    MESSAGE_SET(stored, checksum, XXH3_64bits(contents.data, contents.size));
    stored->has_offset = true;
    return append_tensor(writer, contents, &stored->offset, err);
}

/* Otherwise the first run on the target does those steps. */
static bool can_pack_here(const compiled_program *program)
{
    const Pb__Artifact *message = program->artifact->message;
    bool can = program->once && !cpu_lacks(message->cpu_features, message->n_cpu_features);
    for (size_t i = 0; can && i < program->once_count; i++)
        can = program->plan->steps[program->order[i]]->call != NULL;
    for (size_t i = 0; can && i < program->inputs.count; i++)
        can = !program->signature.inputs[i].frozen;
    return can;
}

struct packing {
    struct writer *writer;
    Pb__Variant *variant;
};

static bool add_packed(uint32_t buffer, const struct slot *slot, void *context, struct error *err)
{
    const struct packing *packing = context;
    struct contents contents = { slot->base, slot->size, true };
    return add_buffer(packing->writer, packing->variant, buffer, contents, false, err);
}

static bool pack(struct packing packing, compiled_program *program, struct error *err)
{
    /* Writing takes longer than packing, and other threads would spin meanwhile. */
    static const compiled_host host = { .threads = 1 };
    struct frame frame;
    if (!code_load_kernels(program->code, err) || !frame_open(&frame, program, err))
        return false;
    frame_begin_run(&frame, &host);
    bool done = once_stream(&frame, add_packed, &packing, err);
    frame_close(&frame);
    return done;
}

/* The plain ones and then the packed, each roughly in the order in which a run reads them. */
static bool add_weights(struct writer *writer, Pb__Variant *variant, compiled_program *program,
                        struct error *err)
{
    MESSAGE_SET(variant, packed, can_pack_here(program));
    variant->buffers = calloc(program->plan->n_buffers + 1, sizeof(Pb__StoredBuffer *));
    if (!allocated(variant->buffers, err))
        return false;
    for (size_t i = 0; i < program->plan->n_buffers; i++) {
        if (is_resident(program, i, variant->packed) && !program->uses[i].kept &&
            !add_buffer(writer, variant, i, program->artifact->weights->buffers[i],
                        is_state(&program->uses[i]), err))
            return false;
    }
    return !variant->packed || pack((struct packing){ writer, variant }, program, err);
}

static bool add_variant(struct writer *writer, size_t job, struct error *err)
{
    AUTO_RUNNABLE compiled_program *program =
        program_plan(build_artifact(writer->build, job, err), err);
    if (!program)
        return false;
    const Pb__Artifact *message = program->artifact->message;
    Pb__Variant features = PB__VARIANT__INIT;
    features.cpu_features = message->cpu_features;
    features.n_cpu_features = message->n_cpu_features;
    Pb__Variant *variant = message_copy(&features);
    if (!allocated(variant, err))
        return false;
    writer->bundle->variants[writer->bundle->n_variants++] = variant;
    variant->artifact = message_pack(message);
    return allocated(variant->artifact.data, err) &&
           (!writer->bundle->with_weights || add_weights(writer, variant, program, err));
}

static int compare_variants(const void *left, const void *right)
{
    const Pb__Variant *const *a = left, *const *b = right;
    return (int)(*b)->n_cpu_features - (int)(*a)->n_cpu_features;
}

static bool append_index(struct writer *writer, struct error *err)
{
    Pb__Bundle *bundle = writer->bundle;
    qsort(bundle->variants, bundle->n_variants, sizeof(Pb__Variant *), compare_variants);
    ProtobufCBinaryData index = message_pack(bundle);
    AUTO_FREE void *data = index.data;
    if (!allocated(data, err))
        return false;
    struct bundle_trailer trailer = { index.len, digest_of(data, index.len) };
    return append(writer, data, index.len, err) && append(writer, &trailer, sizeof trailer, err);
}

static bool write_bundle(int fd, void *context, struct error *err)
{
    struct writer *writer = context;
    AUTO_MESSAGE Pb__Bundle *bundle = message_new(&pb__bundle__descriptor);
    if (!allocated(bundle, err) ||
        !allocated(bundle->variants = calloc(BUILD_MAX_TARGETS, sizeof(Pb__Variant *)), err))
        return false;
    bundle->version = BUNDLE_VERSION;
    MESSAGE_SET(bundle, with_weights, !writer->build->model->lacks_weights);
    writer->bundle = bundle;
    writer->fd = fd;
    bool done = append(writer, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC), err);
    for (size_t i = 0; done && i < writer->build->count; i++)
        done = add_variant(writer, i, err);
    tdestroy(writer->written, free);
    return done && append_index(writer, err);
}

static bool save_plain(const struct build *build, const char *path, struct error *err)
{
    AUTO_ARTIFACT struct artifact *artifact = build_artifact(build, 0, err);
    if (!artifact)
        return false;
    ProtobufCBinaryData bytes = artifact_encode(artifact);
    AUTO_FREE void *data = bytes.data;
    return allocated(data, err) && io_replace_file(path, data, bytes.len, 0666, err);
}

/* The file is begun only once the jobs have ended, so that to interrupt them leaves nothing. */
bool build_save(const struct build *build, const char *path, struct error *err)
{
    for (size_t i = 0; i < build->count; i++) {
        if (!compiled_job_wait(build->jobs[i], COMPILED_FOREVER, public_error(err)))
            return false;
    }
    if (build->model->lacks_weights && build->count == 1)
        return save_plain(build, path, err);
    struct writer writer = { .build = build, .path = path };
    return io_replace_file_with(path, write_bundle, &writer, 0666, err);
}

bool compiled_model_save(compiled_client *client, const compiled_model *model,
                         const compiled_model_options *options, const char *path,
                         compiled_error *error)
{
    AUTO_BUILD struct build build = { .model = model };
    return build_start_with(&build, client, options, own_error(error)) &&
           build_save(&build, path, own_error(error));
}
