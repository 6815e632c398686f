/* A cache key, which keeps the named parts that it was made of so that a miss can be explained. */
#pragma once

#include <glib.h>

#include "shared/digest.h"

struct key_part {
    char *name; /* as `why` shows it: "flags", "source", "variable CPATH" */
    GBytes *value;
};

struct key {
    GArray *parts;        /* struct key_part, in the order added */
    struct digest digest; /* set by key_seal */
    _Atomic unsigned owners;
};

/* Starts with the kind and the identity of this build of the daemon. */
struct key *key_new(const char *kind);
void key_free(struct key *key);

/* A further owner of a sealed key, who may free it on any thread. */
struct key *key_share(const struct key *key);

/* These copy. `why` compares values line by line. A null string adds no part. */
void key_add(struct key *key, const char *name, const void *value, size_t size);
void key_add_string(struct key *key, const char *name, const char *value);
void key_add_list(struct key *key, const char *name, char *const *values, size_t count);

void key_seal(struct key *key);

/* An allocated copy of a part that is text, or null if there is none of that name. */
char *key_text(const struct key *key, const char *name);
