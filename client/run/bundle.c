#include "client/run/bundle.h"

#define XXH_INLINE_ALL
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <xxhash.h>

#include "proto/bundle.pb-c.h"
#include "proto/protocol.h"
#include "shared/cpu.h"
#include "shared/memory.h"

enum {
    CHECKED_AT_ONCE = 4 << 20
};

struct file {
    struct storage *memory;
    size_t size;
    bool is_mapped;
};

static bool find_index(const struct file *file, ProtobufCBinaryData *index)
{
    struct bundle_trailer trailer;
    if (file->size < sizeof trailer)
        return false;
    size_t end = file->size - sizeof trailer;
    memcpy(&trailer, file->memory->data + end, sizeof trailer);
    if (trailer.index_size > MIN(end, INT32_MAX))
        return false;
    index->len = trailer.index_size;
    index->data = (uint8_t *)file->memory->data + end - index->len;
    struct digest checksum = digest_of(index->data, index->len);
    return digest_equal(&checksum, &trailer.index_checksum);
}

static Pb__Bundle *read_index(const struct file *file, struct error *err)
{
    ProtobufCBinaryData index;
    if (!find_index(file, &index)) {
        error_set(err, ERR_INPUT, ARTIFACT_BAD_CHECKSUM);
        return NULL;
    }
    AUTO_MESSAGE Pb__Bundle *bundle = message_unpack(&pb__bundle__descriptor, index);
    if (bundle && bundle->version == BUNDLE_VERSION && bundle->n_variants > 0)
        return TAKE(bundle);
    if (!bundle && errno == ENOMEM)
        error_no_memory(err);
    else
        artifact_report_unreadable(index, BUNDLE_VERSION, err);
    return NULL;
}

static const Pb__Variant *choose_variant(const Pb__Bundle *bundle)
{
    Pb__Variant **variant = bundle->variants, **last = variant + bundle->n_variants - 1;
    while (variant < last && cpu_lacks((*variant)->cpu_features, (*variant)->n_cpu_features))
        variant++;
    return *variant;
}

static void unmap_pages(char *data, size_t size)
{
    size_t head = (uintptr_t)data % getpagesize();
    madvise(data - head, head + size, MADV_DONTNEED);
}

/* A run may read little of a weight that is not packed, such as a table of embeddings. So its pages
 * do not stay resident for having been checked. */
static uint64_t checksum_of(char *data, size_t size, bool unmaps)
{
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    for (size_t done = 0; done < size; done += CHECKED_AT_ONCE) {
        size_t count = MIN(size - done, CHECKED_AT_ONCE);
        XXH3_64bits_update(&state, data + done, count);
        if (unmaps && size > CHECKED_AT_ONCE)
            unmap_pages(data + done, count);
    }
    return XXH3_64bits_digest(&state);
}

static bool add_buffer(struct artifact *artifact, const struct file *file,
                       const Pb__StoredBuffer *stored, struct error *err)
{
    if (stored->buffer >= artifact->plan->n_buffers || stored->offset % STORAGE_ALIGNMENT != 0 ||
        (stored->has_offset &&
         (stored->offset > file->size || stored->size > file->size - stored->offset)))
        return error_set(err, ERR_INPUT, "the artifact is damaged at buffer %u", stored->buffer);
    char *data = stored->has_offset ? file->memory->data + stored->offset : NULL;
    bool unmaps = file->is_mapped && artifact->plan->buffers[stored->buffer]->frozen;
    if (data && checksum_of(data, stored->size, unmaps) != stored->checksum)
        return error_set(err, ERR_INPUT, "the artifact is damaged: a weight's checksum is wrong");
    artifact->weights->buffers[stored->buffer] = (struct contents){ data, stored->size, true };
    return true;
}

static struct artifact *read_bundle(const struct file *file, struct error *err)
{
    AUTO_MESSAGE Pb__Bundle *bundle = file->memory ? read_index(file, err) : NULL;
    if (!bundle)
        return NULL;
    const Pb__Variant *variant = choose_variant(bundle);
    AUTO_ARTIFACT struct artifact *artifact = artifact_unpack(variant->artifact, err);
    if (!artifact || !bundle->with_weights)
        return TAKE(artifact);
    if (!artifact_start_weights(artifact, file->memory, err))
        return NULL;
    artifact->weights->packed = variant->packed;
    for (size_t i = 0; i < variant->n_buffers; i++) {
        if (!add_buffer(artifact, file, variant->buffers[i], err))
            return NULL;
    }
    return TAKE(artifact);
}

struct artifact *bundle_map(const char *path, struct error *err)
{
    size_t size = 0;
    AUTO_STORAGE struct storage *memory = storage_map_file(path, &size, err);
    return read_bundle(&(struct file){ memory, size, .is_mapped = true }, err);
}

struct artifact *bundle_copy(const void *bytes, size_t size, struct error *err)
{
    AUTO_STORAGE struct storage *memory = storage_allocate_lasting(size, err);
    if (memory)
        memcpy(memory->data, bytes, size);
    return read_bundle(&(struct file){ memory, size, .is_mapped = false }, err);
}
