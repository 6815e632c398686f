/* Replies. */
#include "daemon/server/internal.h"
#include "proto/message.h"
#include "proto/protocol.h"

void call_reply(struct call *call, Pb__Reply *reply)
{
    reply->version = PROTOCOL_VERSION;
    connection_expect_reply(&call->server->connections, call->connection,
                            pb__reply__get_packed_size(reply));
    replies_watch(call->server);
    exchange_reply(call->exchange, reply);
    message_free(call->request);
    g_free(call);
}

void call_succeed(struct call *call)
{
    Pb__Reply reply = PB__REPLY__INIT;
    call_reply(call, &reply);
}

void call_fail(struct call *call, const struct error *err)
{
    AUTO_MESSAGE Pb__Failure *failure = failure_from_error(err);
    Pb__Reply reply = PB__REPLY__INIT;
    reply.failure = failure;
    if (err->code == ERR_VERSION)
        MESSAGE_SET(&reply, auto_started, call->server->config.auto_started);
    call_reply(call, &reply);
}

size_t answer_size(const struct answer *answer)
{
    const void *bulk = answer->entry ? (const void *)answer->entry->product : answer->failure;
    return bulk ? protobuf_c_message_get_packed_size(bulk) : 0;
}

void call_answer(struct call *call, const struct answer *answer)
{
    Pb__Result result = PB__RESULT__INIT;
    struct digest_text key;
    if (answer->key) {
        key = digest_text(&answer->key->digest);
        result.key = key.text;
    }
    if (answer->entry) {
        result.product = answer->entry->product;
        result.uncached_reason = answer->entry->uncached_reason;
    }
    MESSAGE_SET(&result, source, answer->source);

    Pb__Reply reply = PB__REPLY__INIT;
    reply.result = &result;
    reply.failure = (Pb__Failure *)answer->failure;
    call_reply(call, &reply);
}
