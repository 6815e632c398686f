/* The public socket. Whoever holds the lock beside it is the one daemon that may bind it. */
#pragma once

#include "shared/error.h"

struct listener {
    char *path;
    int fd;         /* -1 until it listens, and once the relay has taken it */
    int spare;      /* to close when no other descriptor is left; the relay takes it too */
    int lock;       /* -1 if the socket is the service manager's */
    bool activated; /* by the service manager */
    int file;       /* the socket's file, if this daemon made it and so must unlink it; else -1 */
};

#define LISTENER_INIT ((struct listener){ .fd = -1, .spare = -1, .lock = -1, .file = -1 })

enum claim {
    CLAIM_WON,
    CLAIM_LOST, /* another daemon answers there */
    CLAIM_FAILED,
};

/* Adopts the socket of an activation if there is one, and otherwise takes the lock for `path`.
 * `limits` are those of the client that started this daemon, or null; see hard_limits.h. */
enum claim listener_claim(struct listener *listener, const char *path, const char *limits,
                          struct error *err);

/* Opened early it gets a low number, which stays usable if the limit is lowered. */
int listener_open_spare(void);

bool listener_listen(struct listener *listener, struct error *err);

/* Leaves a link at `path`, unless a daemon is there, for clients that read no configuration. */
void listener_advertise(const struct listener *listener, const char *path);

/* Whether the file that listener_listen made is still there. */
bool listener_has_name(const struct listener *listener);

/* Makes way for a successor. Harmless to repeat. */
void listener_release(struct listener *listener);

/* A connected socket, or -1. It blocks, unless `flags` has SOCK_NONBLOCK. */
int unix_connect(const char *path);
int unix_connect_with(const char *path, int flags);
