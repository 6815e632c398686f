/* Connects to a daemon's socket and exchanges nng's greetings. */
#pragma once

#include "shared/error.h"

/* A descriptor, or -1: with ERR_NOT_FOUND if nothing listens, and ERR_UNAVAILABLE or ERR_BUSY if a
 * new try may work. Refuses a socket that another user could be behind. */
int dial_daemon(const char *path, struct error *err);
