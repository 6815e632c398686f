/* Finding a daemon, starting one, and stopping one. Everything here blocks. */
#pragma once

#include "client/lib/channel.h"
#include "client/lib/client.h"

/* The options and the environment as they were when the client connected. */
struct destination {
    char *socket;      /* absolute */
    bool named_socket; /* and so to be passed to a daemon that we start */
    char *program;     /* null for the installed one */
    bool autostart;
};

/* Clear the destination whatever the result. */
bool destination_init(struct destination *destination, const compiled_options *options,
                      struct error *err);
void destination_clear(struct destination *destination);

/* Opens a channel, starting a daemon if there is none and that is allowed. Otherwise, with
 * `await_restart`, it gives whoever restarts the daemon a moment to do so. */
struct channel *destination_reach(const struct destination *destination, bool await_restart,
                                  const struct channel_events *events, void *owner,
                                  struct error *err);

/* Returns once a daemon, perhaps a rival's, listens. */
bool destination_start_daemon(const struct destination *destination, struct error *err);

/* Returns once the daemon is gone. Works with a daemon of any version, and never starts one. */
bool destination_stop_daemon(const struct destination *destination, struct error *err);
