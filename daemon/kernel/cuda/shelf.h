/* The precompiled headers that the workers of one fork server share.
 *
 * NVRTC's precompiled headers hold addresses, and are good only in forks of one process. So they
 * are kept in memory that the server hands down, and go when it quiesces. Nobody waits for a slot:
 * a worker that finds one busy compiles without it. */
#pragma once

#include "daemon/cache/entry.pb-c.h"
#include "shared/digest.h"

struct shelf;

/* Null if it cannot be made. It lasts as long as the process and its children. */
struct shelf *shelf_new(void);

/* Notes that a job found this prelude heavy, so that the next one precompiles it. */
void shelf_reserve(struct shelf *shelf, const struct digest *prelude);

/* A slot that is held until it is returned. */
struct loan {
    struct slot *slot; /* null if there is nothing to use and nothing to do */
    Pb__Entry *entry;  /* the header's evidence; null if the holder is to fill the slot */
};

struct loan shelf_borrow(struct shelf *shelf, const struct digest *prelude,
                         const Pb__Context *context);

/* Copies in the file and takes the entry. A null entry marks the prelude as not worth retrying. */
void loan_fill(struct loan *loan, const char *file, Pb__Entry *entry);

/* The allocated path at which NVRTC can read the header. */
char *loan_path(const struct loan *loan);

void loan_return(struct loan *loan);
