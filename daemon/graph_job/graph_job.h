/* The jobs that compile and print graphs.
 *
 * "graph" is keyed by the request, so a repeat needs no worker. Its first round reads the graph and
 * asks for a "graph-code" stage, which is keyed by the label-free form, so graphs that differ only
 * in labels share it. That stage generates C, and has its units built and linked as "kernel"
 * stages. The second round of "graph" joins the code to this graph's own labels; the entry's
 * aliases are what lets `explain` find it later. */
#pragma once

#include "daemon/graph/cpu/target.h"
#include "daemon/graph_job/code.pb-c.h"
#include "daemon/worker/kind.h"

#define JOB_KIND_GRAPH_CODE "graph-code"

/* Stands for the metadata hash in the names of units, until the code is joined to its labels. */
#define UNLABELLED_HASH "000000000000000000000000000000000000000000000000000"

extern const struct job_kind graph_job;
extern const struct job_kind graph_code_job;
extern const struct job_kind graph_print_job;

/* Adds the instruction set, and all that the builds' keys will hold besides their sources. */
bool graph_key_toolchain(const Pb__Job *job, const char *target, struct key *key,
                         struct error *err);
