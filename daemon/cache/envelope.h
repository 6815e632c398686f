/* The form in which a message is stored: a version, a seal, and a zstd frame.
 *
 * The seal is an HMAC-SHA-256 of the message's name and the rest of the envelope, and is checked
 * before anything is unpacked. Without a secret it is a checksum; with one, a signature. Either
 * way, an envelope that is found under another name does not open. */
#pragma once

#include "proto/message.h"
#include "shared/digest.h"

struct seal {
    const char *name;
    ProtobufCBinaryData secret; /* may be empty */
};

/* The caller frees `.data`, which is null if the message is too large to store. */
ProtobufCBinaryData envelope_pack(const void *message, struct seal seal);

/* Null if the envelope is damaged, forged or of another version. */
void *envelope_unpack(const ProtobufCMessageDescriptor *descriptor, ProtobufCBinaryData envelope,
                      struct seal seal);

/* Makes the seal agree with the rest of the envelope. */
void envelope_reseal(ProtobufCBinaryData envelope, struct seal seal);
