/* A launch's items, dealt out in equal shares. A worker takes its own in pieces from the front, and
 * then helps its neighbours from the back, since cores seldom run at one speed. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct piece {
    int64_t begin, end;
};

/* What nobody has taken yet: its begin in the low half, and its end in the high one. */
struct share {
    _Alignas(64) _Atomic uint64_t rest;
};

enum {
    MOST_SHARED_ITEMS = INT32_MAX
};

/* A piece has at least `least` items, and is cut off at a multiple of `grain`. */
struct cuts {
    int64_t least, grain;
};

struct piece piece_of_worker(int64_t items, int worker, int workers);

void share_init(struct share *share, struct piece whole);

/* Takes about half of what is left. False if that is nothing. */
bool share_take(struct share *share, struct cuts cuts, bool from_back, struct piece *piece);
