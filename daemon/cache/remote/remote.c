#include "daemon/cache/history.h"
#include "daemon/cache/remote/internal.h"
#include "daemon/loop/loop.h"

enum {
    MAX_UPLOAD_SIZE = 32 << 20,

    /* No job waits for an upload, so a large one may take its time. */
    TIMEOUTS_PER_UPLOAD = 20,
};

struct remote *remote_open(uv_loop_t *loop, const struct remote_config *config, struct cache *cache,
                           struct error *err)
{
    GBytes *secret = remote_read_key(config->key_file, err);
    if (!secret)
        return NULL;
    struct refusal *refusal = g_rc_box_new0(struct refusal);
    struct remote *remote = g_rc_box_new(struct remote);
    *remote = (struct remote){
        .loop = loop,
        .config = config,
        .cache = cache,
        .secret = secret,
        .queries = link_new(loop, config, cache, refusal, 1),
        .uploads = link_new(loop, config, cache, refusal, TIMEOUTS_PER_UPLOAD),
        .refusal = refusal,
    };
    return remote;
}

static void clear_remote(void *data)
{
    struct remote *remote = data;
    link_close(remote->queries);
    link_close(remote->uploads);
    g_rc_box_release(remote->refusal);
    g_bytes_unref(remote->secret);
}

void remote_close(struct remote *remote)
{
    g_rc_box_release_full(remote, clear_remote);
}

void remote_rest(struct remote *remote)
{
    link_rest(remote->queries);
    link_rest(remote->uploads);
}

json_t *remote_describe(const struct remote *remote)
{
    const char *trouble = link_trouble(remote->queries) ?: link_trouble(remote->uploads);
    const struct refusal *refusal = remote->refusal;
    g_autofree char *refused = *refusal->command ? g_strdup_printf("it refuses %s with %s",
                                                                   refusal->command, refusal->error)
                                                 : NULL;
    return json_pack("{ss ss ss ss* si si}",                                         //
                     "url", remote->config->address->shown,                          //
                     "mode", remote->config->read_only ? "read-only" : "read-write", //
                     "state",
                     trouble   ? "down"
                     : refused ? "refusing"
                               : "ok",            //
                     "error", trouble ?: refused, //
                     "waiting", remote->waiting,  //
                     "leases", remote->holding);
}

struct seal remote_seal(const struct remote *remote, const struct digest_text *key)
{
    struct seal seal = { .name = key->text };
    seal.secret.data = (uint8_t *)g_bytes_get_data(remote->secret, &seal.secret.len);
    return seal;
}

void remote_release_lease(struct remote *remote, const struct digest_text *key)
{
    link_send(remote->uploads, NULL, NULL, "DEL " LEASE_OF, key->text);
}

void remote_renounce_lease(struct remote *remote, const struct digest_text *key)
{
    link_send(remote->uploads, NULL, NULL, "SET " LEASE_OF " " LEASE_UNSHARED " PX %lld", key->text,
              redis_milliseconds(remote->config->lease_us));
}

void remote_renew_expiry(struct remote *remote, struct link *link, const struct digest_text *key)
{
    if (remote->config->expiry_us != NEVER && !remote->config->read_only)
        link_send(link, NULL, NULL, "PEXPIRE " ENTRIES_OF " %lld", key->text,
                  redis_milliseconds(remote->config->expiry_us));
}

struct upload {
    struct remote *remote;
    struct digest_text key;
    Pb__Entry *entry;
    bool leased;
    ProtobufCBinaryData envelope;
};

static void sign(void *data)
{
    struct upload *upload = data;
    upload->envelope = envelope_pack(upload->entry, remote_seal(upload->remote, &upload->key));
    message_free(upload->entry);
}

static void count_upload(void *cache, const redisReply *reply)
{
    if (reply && reply->type == REDIS_REPLY_INTEGER)
        history_count(cache, "remote_uploads");
}

static void send_signed(void *data)
{
    g_autofree struct upload *upload = data;
    struct remote *remote = upload->remote;
    const char *key = upload->key.text;
    AUTO_FREE uint8_t *bytes = upload->envelope.data;
    bool sent = bytes && upload->envelope.len <= MAX_UPLOAD_SIZE &&
                link_send(remote->uploads, count_upload, remote->cache, "LPUSH " ENTRIES_OF " %b",
                          key, bytes, upload->envelope.len);
    if (sent) {
        remote_renew_expiry(remote, remote->uploads, &upload->key);
        link_send(remote->uploads, NULL, NULL, "LTRIM " ENTRIES_OF " 0 %d", key, LAST_ENTRY_INDEX);
    }
    if (upload->leased)
        (sent ? remote_release_lease : remote_renounce_lease)(remote, &upload->key);
    remote_close(remote);
}

void remote_upload(struct remote *remote, const struct digest_text *key, const Pb__Entry *entry,
                   bool leased)
{
    struct upload *upload = g_new(struct upload, 1);
    *upload = (struct upload){
        .remote = g_rc_box_acquire(remote),
        .key = *key,
        .entry = message_copy(entry),
        .leased = leased,
    };
    loop_offload(remote->loop, sign, send_signed, upload);
}
