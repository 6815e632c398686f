#include "daemon/cache/envelope.h"

#include <glib.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <string.h>
#include <zstd.h>

#include "proto/protocol.h"

enum {
    ENVELOPE_VERSION = 1,

    /* A job waits for its store, and higher levels save little on machine code. */
    COMPRESSION_LEVEL = 1,
};

struct envelope {
    uint8_t version;
    struct digest seal;
    uint8_t frame[];
};

static struct digest compute_seal(ProtobufCBinaryData bytes, struct seal seal)
{
    const struct envelope *envelope = (const void *)bytes.data;
    struct hmac_sha256_ctx hmac;
    hmac_sha256_set_key(&hmac, seal.secret.len,
                        seal.secret.len ? seal.secret.data : (const uint8_t *)"");
    hmac_sha256_update(&hmac, sizeof envelope->version, &envelope->version);
    hmac_sha256_update(&hmac, strlen(seal.name) + 1, (const uint8_t *)seal.name);
    hmac_sha256_update(&hmac, bytes.len - sizeof *envelope, envelope->frame);
    struct digest result;
    hmac_sha256_digest(&hmac, sizeof result.bytes, result.bytes);
    return result;
}

void envelope_reseal(ProtobufCBinaryData envelope, struct seal seal)
{
    if (envelope.len >= sizeof(struct envelope))
        ((struct envelope *)envelope.data)->seal = compute_seal(envelope, seal);
}

ProtobufCBinaryData envelope_pack(const void *message, struct seal seal)
{
    ProtobufCBinaryData plain = message_pack(message);
    AUTO_FREE uint8_t *owned = plain.data;
    if (plain.len > PROTOCOL_MAX_REPLY_SIZE)
        return (ProtobufCBinaryData){ 0 };

    size_t capacity = ZSTD_compressBound(plain.len);
    AUTO_FREE struct envelope *envelope = g_malloc(sizeof *envelope + capacity);
    size_t size = ZSTD_compress(envelope->frame, capacity, owned, plain.len, COMPRESSION_LEVEL);
    if (ZSTD_isError(size))
        return (ProtobufCBinaryData){ 0 };

    envelope->version = ENVELOPE_VERSION;
    ProtobufCBinaryData bytes = { sizeof *envelope + size, (uint8_t *)TAKE(envelope) };
    envelope_reseal(bytes, seal);
    return bytes;
}

void *envelope_unpack(const ProtobufCMessageDescriptor *descriptor, ProtobufCBinaryData envelope,
                      struct seal seal)
{
    const struct envelope *stored = (const void *)envelope.data;
    if (envelope.len < sizeof *stored || stored->version != ENVELOPE_VERSION)
        return NULL;
    struct digest expected = compute_seal(envelope, seal);
    if (!memeql_sec(&expected, &stored->seal, sizeof expected))
        return NULL;

    /* zstd's codes for an unknown or invalid size are above the limit too. */
    size_t frame_size = envelope.len - sizeof *stored;
    unsigned long long size = ZSTD_getFrameContentSize(stored->frame, frame_size);
    if (size > PROTOCOL_MAX_REPLY_SIZE)
        return NULL;
    AUTO_FREE uint8_t *plain = malloc(size + 1);
    if (!plain || ZSTD_decompress(plain, size, stored->frame, frame_size) != size)
        return NULL;
    return message_unpack(descriptor, (ProtobufCBinaryData){ size, plain });
}
