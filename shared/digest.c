#include "shared/digest.h"

#include <endian.h>
#include <string.h>

void hasher_init(struct hasher *hasher)
{
    sha256_init(&hasher->state);
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    uint64_t length = htole64(size);
    sha256_update(&hasher->state, sizeof length, (const uint8_t *)&length);
    if (size > 0)
        sha256_update(&hasher->state, size, data);
}

void hasher_add_string(struct hasher *hasher, const char *string)
{
    hasher_add(hasher, string, strlen(string));
}

struct digest hasher_finish(struct hasher *hasher)
{
    struct digest digest;
    sha256_digest(&hasher->state, sizeof digest.bytes, digest.bytes);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    struct hasher hasher;
    hasher_init(&hasher);
    if (size > 0)
        sha256_update(&hasher.state, size, data);
    return hasher_finish(&hasher);
}

struct digest_text digest_text(const struct digest *digest)
{
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz234567";
    struct digest_text result = { 0 };
    for (size_t i = 0; i < sizeof result.text - 1; i++) {
        size_t byte = i * 5 / 8;
        unsigned next = byte + 1 < sizeof digest->bytes ? digest->bytes[byte + 1] : 0;
        unsigned window = (unsigned)digest->bytes[byte] << 8 | next;
        result.text[i] = alphabet[window >> (11 - i * 5 % 8) & 31];
    }
    return result;
}

unsigned digest_hash(const void *digest)
{
    unsigned hash;
    memcpy(&hash, digest, sizeof hash);
    return hash;
}

int digest_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct digest)) == 0;
}
