#include "daemon/kernel/cc/unit.h"

#include "daemon/kernel/cc/toolchain.h"
#include "proto/message.h"

struct unit *unit_new(const Pb__Task *task, Pb__KernelSpec *spec)
{
    struct unit *unit = g_new(struct unit, 1);
    *unit = (struct unit){
        .task = task,
        .context = task->job->context,
        .spec = spec,
        .flags = flags_summarize(spec),
        .witness = witness_new(task->job->context),
    };
    if (unit->flags.allows_prelude)
        unit->source = source_split(spec, unit->context, unit->witness);
    if (unit->source && unit->flags.allows_batch && spec->n_entries > 0 && spec->n_objects == 0)
        unit->outline = outline_new(unit->source->tokens, unit_is_cxx(unit));
    if (unit->source && task->n_stages > 0 && task->stages[0]->entry)
        unit->prelude = task->stages[0]->entry->attachment;
    return unit;
}

void unit_free(struct unit *unit)
{
    message_free(unit->spec);
    g_clear_pointer(&unit->outline, outline_free);
    g_clear_pointer(&unit->source, source_free);
    witness_free(unit->witness);
    g_free(unit);
}

bool unit_is_cxx(const struct unit *unit)
{
    return unit->spec->language == PB__KERNEL_SPEC__LANGUAGE__CXX;
}

bool unit_needs_whole_file(const struct unit *unit)
{
    return unit->flags.warns && !unit->spec->has_source &&
           toolchain_driver(unit->spec, unit->context) != DRIVER_CLANG;
}

const char *unit_name(const struct unit *unit)
{
    return unit->spec->path ? unit->spec->path : UNNAMED_TEXT;
}
