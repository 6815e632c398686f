/* Checks that the jobs of a batch share nothing that each would have to itself in a module of its
 * own. `members` is an array of struct member. */
#pragma once

#include "daemon/kernel/cc/batch_text.h"
#include "daemon/kernel/cc/call_graph.h"
#include "daemon/kernel/cc/module.h"

/* One job's unresolved symbol would keep all from loading, so that is an error. And the linker is
 * to print a line for each library that has or wants one of a job's names: alone, such a name would
 * bind the library to the job, or the job to the library. */
char *isolation_link_flag(const GArray *members);

/* Whether such a line is about one of this member's names. */
bool isolation_link_names(const struct member *member, const char *printed);

/* False if the module has a variable that is no one job's, runs a job's code at load, or might not
 * load for one job's sake. The members that name such a variable are then suspected. */
bool isolation_holds(GArray *members, ProtobufCBinaryData module, const GArray *symbols,
                     const struct call_graph *calls);

/* A process loads equal modules once, so a job's variables would outlive its module's release
 * while a neighbour's is loaded. This makes the module of a job with variables unlike the others.
 */
void isolation_set_apart(const struct member *member, const GArray *symbols, Pb__Product *product);
