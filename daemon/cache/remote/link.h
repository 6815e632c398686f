/* One connection to Redis, on the event loop, that never blocks it.
 *
 * It connects on first use, and keeps no timer while it has nothing to wait for. A failure ends
 * every command that is under way, and later ones are refused until a growing delay has passed.
 * A server that went silent must first answer a probe, so that only one job waits for it. */
#pragma once

#include <hiredis/hiredis.h>
#include <uv.h>

#include "daemon/cache/cache.h"
#include "daemon/cache/remote/config.h"

struct link;

/* `reply` is null if the link failed. */
typedef void reply_fn(void *data, const redisReply *reply);

/* The last command that the server refused, until it carries out another of that name. The links to
 * a server share one, which is reference-counted with g_rc_box. */
struct refusal {
    char command[16]; /* empty if there is none */
    char error[16];   /* such as NOPERM or OOM */
    bool logged;
};

/* `config` and `cache`, which counts the failures, must outlive the loop's run. A reply may take
 * `timeouts_per_reply` timeouts, as long as bytes keep moving. */
struct link *link_new(uv_loop_t *loop, const struct remote_config *config, struct cache *cache,
                      struct refusal *refusal, unsigned timeouts_per_reply);

/* Frees the link once its commands have ended. */
void link_close(struct link *link);

/* Hangs up if no command is under way. */
void link_rest(struct link *link);

/* Takes a literal in hiredis's format. On true, `replied` (if not null) is called once, and never
 * from here. */
bool link_send(struct link *link, reply_fn *replied, void *data, const char *format, ...);

/* Why the link is down, or null. */
const char *link_trouble(const struct link *link);
