#include "client/run/shares.h"

#include <sys/param.h>

struct piece piece_of_worker(int64_t items, int worker, int workers)
{
    int64_t each = items / workers, rest = items % workers;
    int64_t begin = worker * each + MIN(worker, rest);
    return (struct piece){ begin, begin + each + (worker < rest) };
}

static uint64_t packed(int64_t begin, int64_t end)
{
    return (uint64_t)end << 32 | (uint64_t)begin;
}

void share_init(struct share *share, struct piece whole)
{
    atomic_init(&share->rest, packed(whole.begin, whole.end));
}

bool share_take(struct share *share, struct cuts cuts, bool from_back, struct piece *piece)
{
    uint64_t seen = atomic_load_explicit(&share->rest, memory_order_relaxed), left;
    do {
        int64_t begin = (uint32_t)seen, end = (int64_t)(seen >> 32);
        if (begin >= end)
            return false;
        int64_t length = MAX((end - begin) / 2, cuts.least);
        int64_t cut = from_back ? MAX(MAX(end - length, 0) / cuts.grain * cuts.grain, begin)
                                : MIN(roundup(begin + length, cuts.grain), end);
        *piece = from_back ? (struct piece){ cut, end } : (struct piece){ begin, cut };
        left = from_back ? packed(begin, cut) : packed(cut, end);
    } while (!atomic_compare_exchange_weak(&share->rest, &seen, left));
    return true;
}
