#include "daemon/kernel/cuda/shelf.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "daemon/cache/evidence.h"
#include "proto/message.h"
#include "shared/clock.h"

/* A header can be large: CUB's takes 180 MB. */
enum {
    SLOT_COUNT = 4
};

enum slot_state {
    SLOT_WANTED,
    SLOT_FILLED,
    SLOT_HOPELESS
};

/* Guarded by a lock on `evidence`, which ends with its holder. Read without it only as a hint. */
struct slot {
    struct digest prelude;
    enum slot_state state;
    uint64_t used_us;
    int header, evidence;
};

struct shelf {
    struct slot slots[SLOT_COUNT];
};

struct shelf *shelf_new(void)
{
    struct shelf *shelf =
        mmap(NULL, sizeof *shelf, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shelf == MAP_FAILED)
        return NULL;
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        shelf->slots[i].header = memfd_create("precompiled-header", MFD_CLOEXEC);
        shelf->slots[i].evidence = memfd_create("evidence", MFD_CLOEXEC);
    }
    return shelf;
}

/* Unlike flock's, these locks tell apart the processes that have inherited one descriptor. */
static bool set_lock(const struct slot *slot, short type)
{
    return fcntl(slot->evidence, F_SETLK, &(struct flock){ .l_type = type }) == 0;
}

static struct slot *find_slot(struct shelf *shelf, const struct digest *prelude)
{
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        if (digest_equal(&shelf->slots[i].prelude, prelude))
            return &shelf->slots[i];
    }
    return NULL;
}

static bool empty_slot(struct slot *slot)
{
    slot->state = SLOT_WANTED;
    return ftruncate(slot->header, 0) == 0 && lseek(slot->header, 0, SEEK_SET) == 0 &&
           ftruncate(slot->evidence, 0) == 0;
}

void shelf_reserve(struct shelf *shelf, const struct digest *prelude)
{
    if (find_slot(shelf, prelude))
        return;
    struct slot *oldest = &shelf->slots[0];
    for (size_t i = 1; i < SLOT_COUNT; i++) {
        if (shelf->slots[i].used_us < oldest->used_us)
            oldest = &shelf->slots[i];
    }
    if (set_lock(oldest, F_WRLCK) && empty_slot(oldest)) {
        oldest->prelude = *prelude;
        oldest->used_us = clock_now_us();
    }
    set_lock(oldest, F_UNLCK);
}

/* Null unless the header is what compiling the prelude would give now. */
static Pb__Entry *valid_entry(const struct slot *slot, const Pb__Context *context)
{
    ProtobufCBinaryData bytes = { .len = MAX(lseek(slot->evidence, 0, SEEK_END), 0) };
    g_autofree uint8_t *buffer = bytes.data = g_malloc(bytes.len);
    if (pread(slot->evidence, buffer, bytes.len, 0) != (ssize_t)bytes.len)
        return NULL;
    AUTO_MESSAGE Pb__Entry *entry = message_unpack(&pb__entry__descriptor, bytes);
    g_autofree char *change = NULL;
    return entry && evidence_holds(entry, context, &change) ? TAKE(entry) : NULL;
}

struct loan shelf_borrow(struct shelf *shelf, const struct digest *prelude,
                         const Pb__Context *context)
{
    struct slot *slot = find_slot(shelf, prelude);
    if (!slot || !set_lock(slot, F_RDLCK))
        return (struct loan){ 0 };
    if (digest_equal(&slot->prelude, prelude) && slot->state != SLOT_HOPELESS) {
        slot->used_us = clock_now_us();
        Pb__Entry *entry = slot->state == SLOT_FILLED ? valid_entry(slot, context) : NULL;
        if (entry || (set_lock(slot, F_WRLCK) && empty_slot(slot)))
            return (struct loan){ slot, entry };
    }
    set_lock(slot, F_UNLCK);
    return (struct loan){ 0 };
}

static bool copy_into(struct slot *slot, const char *file, const Pb__Entry *entry)
{
    AUTO_CLOSE int source = open(file, O_RDONLY | O_CLOEXEC);
    ssize_t copied;
    while ((copied = sendfile(slot->header, source, NULL, INT_MAX)) > 0)
        continue;
    ProtobufCBinaryData bytes = message_pack(entry);
    g_autofree uint8_t *buffer = bytes.data;
    return copied == 0 && pwrite(slot->evidence, buffer, bytes.len, 0) == (ssize_t)bytes.len;
}

void loan_fill(struct loan *loan, const char *file, Pb__Entry *entry)
{
    bool filled = entry && copy_into(loan->slot, file, entry);
    loan->slot->state = filled ? SLOT_FILLED : SLOT_HOPELESS;
    set_lock(loan->slot, F_RDLCK);
    if (filled)
        loan->entry = entry;
    else
        message_free(entry);
}

char *loan_path(const struct loan *loan)
{
    return g_strdup_printf("/proc/self/fd/%d", loan->slot->header);
}

void loan_return(struct loan *loan)
{
    if (loan->slot)
        set_lock(loan->slot, F_UNLCK);
    message_free(loan->entry);
}
