#include "proto/message.h"

#include <string.h>

void *message_new(const ProtobufCMessageDescriptor *descriptor)
{
    ProtobufCMessage *message = malloc(descriptor->sizeof_message);
    if (message)
        protobuf_c_message_init(descriptor, message);
    return message;
}

void *message_copy(const void *message)
{
    ProtobufCBinaryData bytes = message_pack(message);
    void *copy =
        bytes.data ? message_unpack(((const ProtobufCMessage *)message)->descriptor, bytes) : NULL;
    free(bytes.data);
    return copy;
}

void message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

void message_release(void *variable)
{
    message_free(*(void **)variable);
}

/* An unpacked array has no spare room and a message records none, so ask each time: realloc does
 * nothing until the rounded size changes. */
void *message_grow(void *array, size_t count, size_t element_size)
{
    size_t capacity = 4;
    while (capacity <= count)
        capacity *= 2;
    return reallocarray(array, capacity, element_size);
}

ProtobufCBinaryData message_pack(const void *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    ProtobufCBinaryData bytes = { .len = size, .data = malloc(size + 1) };
    if (bytes.data)
        protobuf_c_message_pack(message, bytes.data);
    return bytes;
}

void *message_unpack(const ProtobufCMessageDescriptor *descriptor, ProtobufCBinaryData bytes)
{
    errno = 0;
    return protobuf_c_message_unpack(descriptor, NULL, bytes.len, bytes.data);
}

ProtobufCBinaryData bytes_copy(const void *data, size_t size)
{
    ProtobufCBinaryData bytes = { .len = size, .data = malloc(size + 1) };
    if (bytes.data && size > 0)
        memcpy(bytes.data, data, size);
    return bytes;
}

Pb__Failure *failure_from_error(const struct error *err)
{
    Pb__Failure *failure = message_new(&pb__failure__descriptor);
    if (failure && (failure->message = strdup(err->message))) {
        failure->code = err->code;
        return failure;
    }
    free(failure);
    return NULL;
}

bool failure_to_error(const Pb__Failure *failure, struct error *err)
{
    return error_set(err, (enum error_code)failure->code, "%s", failure->message);
}
