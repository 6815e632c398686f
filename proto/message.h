/* Helpers for any protobuf-c message.
 *
 * A message from message_new, message_unpack or message_copy owns all that it points to, and
 * message_free releases it with free(). One on the stack only borrows. Whatever allocates gives a
 * null pointer, or null `.data`, when memory runs out. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "proto/compiled.pb-c.h"
#include "shared/error.h"
#include "shared/scope.h"

#define AUTO_MESSAGE CLEANUP(message_release)

/* Appends to a repeated field of an owning message. */
#define MESSAGE_APPEND(message, field, value)                                                     \
    do {                                                                                          \
        __typeof__(*(message)->field) appended = (value);                                         \
        (message)->field = message_grow((message)->field, (message)->n_##field, sizeof appended); \
        (message)->field[(message)->n_##field++] = appended;                                      \
    } while (0)

/* Sets an optional scalar or bytes field together with its `has_` flag. */
#define MESSAGE_SET(message, field, value) ((message)->has_##field = 1, (message)->field = (value))

void *message_new(const ProtobufCMessageDescriptor *descriptor);
void *message_copy(const void *message);
void message_free(void *message);
void message_release(void *variable);
void *message_grow(void *array, size_t count, size_t element_size);

/* The caller frees `.data`. */
ProtobufCBinaryData message_pack(const void *message);

/* Null if the bytes are not such a message, or with errno at ENOMEM. */
void *message_unpack(const ProtobufCMessageDescriptor *descriptor, ProtobufCBinaryData bytes);

/* An allocated copy, for a bytes field. */
ProtobufCBinaryData bytes_copy(const void *data, size_t size);

Pb__Failure *failure_from_error(const struct error *err);

/* Returns false, as error_set does. */
bool failure_to_error(const Pb__Failure *failure, struct error *err);
