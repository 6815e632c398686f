/* The public socket. Whoever holds the lock beside it is the one daemon that may bind it. */
#pragma once

#include "shared/error.h"

struct listener {
    char *path;
    int fd;         /* -1 until it listens, and once the relay has taken it */
    int lock;       /* -1 if the socket is the service manager's */
    bool activated; /* by the service manager */
    int file;       /* the socket's file, if this daemon made it and so must unlink it; else -1 */
};

enum claim {
    CLAIM_WON,
    CLAIM_LOST, /* another daemon answers there */
    CLAIM_FAILED,
};

/* Adopts the socket of an activation if there is one, and otherwise takes the lock for `path`. */
enum claim listener_claim(struct listener *listener, const char *path, struct error *err);

bool listener_listen(struct listener *listener, struct error *err);

/* Leaves a link at `path`, unless a daemon is there, for clients that read no configuration. */
void listener_advertise(const struct listener *listener, const char *path);

/* Whether the file that listener_listen made is still there. */
bool listener_has_name(const struct listener *listener);

/* Makes way for a successor. Harmless to repeat. */
void listener_release(struct listener *listener);

/* A connected, blocking socket, or -1. */
int unix_connect(const char *path);
