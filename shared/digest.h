/* SHA-256, which names everything that is cached. */
#pragma once

#include <nettle/sha2.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[SHA256_DIGEST_SIZE];
};

struct digest_text {
    char text[52];
};

struct hasher {
    struct sha256_ctx state;
};

void hasher_init(struct hasher *hasher);

/* Hashes the size too, so that ("ab", "c") and ("a", "bc") differ. */
void hasher_add(struct hasher *hasher, const void *data, size_t size);
void hasher_add_string(struct hasher *hasher, const char *string);
struct digest hasher_finish(struct hasher *hasher);

/* The plain SHA-256 of the bytes. */
struct digest digest_of(const void *data, size_t size);

/* The first 51 characters of the lower-case base32 form, as PyTorch writes its hashes. */
struct digest_text digest_text(const struct digest *digest);

/* These two take `const struct digest *`, and fit a hash table. */
unsigned digest_hash(const void *digest);
int digest_equal(const void *a, const void *b);
