#include "daemon/kernel/cc/linker.h"

#include "daemon/cache/context.h"
#include "shared/scope.h"

/* Each reads a large library's symbols in half the time of the next, the last in half of ld's. */
static const struct {
    const char *program, *flag;
    bool suits_c; /* whose nested functions need it to heed a request for an executable stack */
} linkers[] = {
    { "ld.lld", "-fuse-ld=lld", false },
    { "ld.gold", "-fuse-ld=gold", true },
};

/* The other linkers ignore these, and the last may name a linker. */
static bool is_steered(const struct unit *unit)
{
    static const char *const variables[] = { "LD_RUN_PATH", "LDEMULATION", "GNUTARGET",
                                             "COMPILER_PATH" };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        if (context_variable(unit->context, variables[i]))
            return true;
    }
    return unit->flags.steers_linker;
}

const char *linker_flag(const struct unit *unit)
{
    if (!unit->outline || !unit->flags.names_library || is_steered(unit))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(linkers); i++) {
        g_autofree char *path = context_find_command(unit->context, linkers[i].program);
        if (path && (linkers[i].suits_c || unit_is_cxx(unit)))
            return linkers[i].flag;
    }
    return NULL;
}

bool linker_is_blamed(const Pb__Outcome *outcome)
{
    const char *printed = outcome_diagnostics(outcome);
    for (size_t i = 0; i < COUNT_OF(linkers); i++) {
        if (strstr(printed, linkers[i].program) || strstr(printed, linkers[i].flag))
            return true;
    }
    return false;
}
