#include "client/lib/reply.h"

#include "shared/memory.h"

Pb__Reply *reply_of_no_memory(void)
{
    static Pb__Failure failure = {
        .base = PROTOBUF_C_MESSAGE_INIT(&pb__failure__descriptor),
        .code = ERR_LIMIT,
        .message = OUT_OF_MEMORY,
    };
    static Pb__Reply shared = {
        .base = PROTOBUF_C_MESSAGE_INIT(&pb__reply__descriptor),
        .failure = &failure,
    };
    return &shared;
}

Pb__Reply *reply_of_error(const struct error *err)
{
    AUTO_MESSAGE Pb__Reply *reply = message_new(&pb__reply__descriptor);
    return reply && (reply->failure = failure_from_error(err)) ? TAKE(reply) : reply_of_no_memory();
}

Pb__Reply *reply_unpack(ProtobufCBinaryData payload)
{
    static const struct error foreign = { ERR_VERSION,
                                          "the reply is not in the compile daemon's protocol" };
    Pb__Reply *reply = message_unpack(&pb__reply__descriptor, payload);
    if (reply)
        return reply;
    return errno == ENOMEM ? reply_of_no_memory() : reply_of_error(&foreign);
}

void reply_free(Pb__Reply *reply)
{
    if (reply != reply_of_no_memory())
        message_free(reply);
}
