/* The settings of the Redis tier. No message from here repeats a password or a key. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "shared/error.h"

struct redis_address {
    char *host;
    int port;
    unsigned database;
    char *user, *password; /* either may be null */
    char *shown;           /* the URL without those two */
};

struct remote_config {
    struct redis_address *address; /* null: there is no remote tier */
    char *key_file;
    bool read_only;
    uint64_t timeout_us, lease_us, expiry_us;
};

/* redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] */
struct redis_address *redis_address_parse(const char *url, struct error *err);
void redis_address_free(struct redis_address *address);

/* The secret with which the fleet signs its entries. */
GBytes *remote_read_key(const char *key_file, struct error *err);
