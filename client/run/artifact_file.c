#include "client/run/artifact_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "client/run/bundle.h"
#include "proto/protocol.h"
#include "shared/digest.h"
#include "shared/io.h"
#include "shared/memory.h"

enum {
    MAGIC_SIZE = 8
};

struct plain_header {
    char magic[MAGIC_SIZE];
    struct digest checksum; /* of the message that follows */
};

#define PLAIN_MAGIC "\211CGRAPH\n"

static bool starts_with(const void *bytes, size_t size, const char *magic)
{
    return size >= strlen(magic) && memcmp(bytes, magic, strlen(magic)) == 0;
}

static bool file_starts_with(const char *path, const char *magic)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    char start[MAGIC_SIZE];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && io_read_exactly(fd, start, sizeof start) &&
           starts_with(start, sizeof start, magic);
}

bool artifact_has_magic(const void *bytes, size_t size)
{
    return starts_with(bytes, size, PLAIN_MAGIC) || starts_with(bytes, size, BUNDLE_MAGIC);
}

bool artifact_is_file(const char *path)
{
    return file_starts_with(path, PLAIN_MAGIC) || file_starts_with(path, BUNDLE_MAGIC);
}

struct artifact *artifact_decode(const void *bytes, size_t size, struct error *err)
{
    if (starts_with(bytes, size, BUNDLE_MAGIC))
        return bundle_copy(bytes, size, err);
    const struct plain_header *header = bytes;
    if (size < sizeof *header || !starts_with(bytes, size, PLAIN_MAGIC)) {
        error_set(err, ERR_INPUT, "this is not a compiled graph");
        return NULL;
    }
    ProtobufCBinaryData message = { size - sizeof *header, (uint8_t *)(header + 1) };
    struct digest checksum = digest_of(message.data, message.len);
    if (!digest_equal(&checksum, &header->checksum)) {
        error_set(err, ERR_INPUT, ARTIFACT_BAD_CHECKSUM);
        return NULL;
    }
    return artifact_unpack(message, err);
}

struct artifact *artifact_open(const char *path, struct error *err)
{
    struct artifact *artifact = NULL;
    if (file_starts_with(path, BUNDLE_MAGIC)) {
        artifact = bundle_map(path, err);
    } else if (file_starts_with(path, ZIP_MAGIC)) {
        error_set(err, ERR_INPUT,
                  "this is not a compiled graph; `compilectl submit -o` makes one of a .pt2 file");
    } else {
        size_t size;
        AUTO_FREE char *bytes = io_read_file(path, PROTOCOL_MAX_REPLY_SIZE, &size, err);
        if (!bytes)
            return NULL;
        artifact = artifact_decode(bytes, size, err);
    }
    if (!artifact)
        error_prefix(err, "%s", path);
    return artifact;
}

ProtobufCBinaryData artifact_encode(const struct artifact *artifact)
{
    size_t size = pb__artifact__get_packed_size(artifact->message);
    struct plain_header *header = malloc(sizeof *header + size);
    if (!header)
        return (ProtobufCBinaryData){ 0 };
    pb__artifact__pack(artifact->message, (uint8_t *)(header + 1));
    memcpy(header->magic, PLAIN_MAGIC, sizeof header->magic);
    header->checksum = digest_of(header + 1, size);
    return (ProtobufCBinaryData){ sizeof *header + size, (uint8_t *)header };
}

void *compiled_job_artifact(compiled_job *job, size_t *size, compiled_error *error)
{
    AUTO_ARTIFACT struct artifact *artifact = artifact_of_job(job, own_error(error));
    if (!artifact)
        return NULL;
    ProtobufCBinaryData bytes = artifact_encode(artifact);
    *size = bytes.len;
    return allocated(bytes.data, own_error(error)) ? bytes.data : NULL;
}
