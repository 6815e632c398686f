/* The stages that one round of a job asked for, and what they pass on to the job's own entry. */
#pragma once

#include "daemon/job/internal.h"

/* An entry is a hit only while all that its stages relied on still holds. */
struct legacy {
    GPtrArray *evidence; /* GBytes, each once; null while there is none */
    char *uncached_reason;
    uint64_t cost_us;
};

struct stages;

/* Takes the jobs out of `needs`, which has at least one. Calls `ended` once all have an answer. */
struct stages *stages_start(Pb__Needs *needs, struct submission *parent, uint32_t client,
                            void (*ended)(void *data), void *data, struct error *err);

/* Cancels those that still run. Both accept null. */
void stages_free(struct stages *stages);
Pb__StageResult **stages_results(const struct stages *stages, size_t *count);

void stages_bequeath(const struct stages *stages, struct legacy *legacy);
void legacy_apply(struct legacy *legacy, Pb__Entry *entry);
void legacy_clear(struct legacy *legacy);
