/* The replies that the library hands on. There is always one, even with no memory left. */
#pragma once

#include "proto/message.h"

#define AUTO_REPLY CLEANUP(reply_release)

/* A failure, if the bytes cannot be unpacked. */
Pb__Reply *reply_unpack(ProtobufCBinaryData payload);
Pb__Reply *reply_of_error(const struct error *err);
Pb__Reply *reply_of_no_memory(void);

/* Accepts null. */
void reply_free(Pb__Reply *reply);

static inline void reply_release(Pb__Reply **reply)
{
    reply_free(*reply);
}
