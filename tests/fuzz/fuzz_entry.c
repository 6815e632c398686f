/* Stored envelopes, as they are and with a seal that lets their contents through. */
#include <string.h>

#include "daemon/cache/envelope.h"
#include "daemon/cache/explain.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void *read_envelope(const ProtobufCMessageDescriptor *descriptor, const uint8_t *data,
                           size_t size)
{
    struct seal seal = { .name = "key" };
    ProtobufCBinaryData envelope = bytes_copy(data, size);
    message_free(envelope_unpack(descriptor, envelope, seal));
    envelope_reseal(envelope, seal);
    void *message = envelope_unpack(descriptor, envelope, seal);
    free(envelope.data);
    return message;
}

static Pb__KeyText *text_of(const uint8_t *data, size_t size)
{
    struct key *key = key_new("fuzz");
    key_add(key, "source", data, size);
    Pb__KeyText *text = explain_key(key);
    key_free(key);
    return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    message_free(read_envelope(&pb__entry__descriptor, data, size));
    AUTO_MESSAGE Pb__KeyText *stored = read_envelope(&pb__key_text__descriptor, data, size);
    AUTO_MESSAGE Pb__KeyText *before = text_of(data, size / 2);
    AUTO_MESSAGE Pb__KeyText *after = text_of(data + size / 2, size - size / 2);
    json_decref(explain_difference(stored ? stored : before, after));
    return 0;
}
