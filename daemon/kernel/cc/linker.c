#include "daemon/kernel/cc/linker.h"

#include "daemon/cache/context.h"
#include "shared/scope.h"

/* Each reads a large library's symbols in half the time of the next, the last in half of ld's. */
static const struct {
    const char *program, *flag;
} linkers[] = {
    { "ld.lld", "-fuse-ld=lld" },
    { "ld.gold", "-fuse-ld=gold" },
};

const char *linker_flag(const struct unit *unit)
{
    if (!unit->outline || !unit->flags.names_library || unit->flags.steers_linker)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(linkers); i++) {
        g_autofree char *path = context_find_command(unit->context, linkers[i].program);
        if (path)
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
