#include "daemon/kernel/cc/cc.h"

#include "daemon/kernel/cc/batch.h"
#include "daemon/kernel/cc/header_warnings.h"
#include "daemon/kernel/cc/linker.h"
#include "daemon/kernel/cc/module.h"
#include "daemon/kernel/cc/prelude.h"
#include "daemon/kernel/cc/weight.h"
#include "daemon/kernel/common/words.h"
#include "proto/message.h"

/* For a job built alone, each entry is its own symbol. Takes the outcome. */
static Pb__Outcome *with_entries(Pb__Outcome *built, const Pb__KernelSpec *spec)
{
    AUTO_MESSAGE Pb__Outcome *outcome = built;
    if (!outcome->entry || spec->n_entries == 0)
        return TAKE(outcome);
    Pb__Product *product = outcome->entry->product;
    g_autoptr(GArray) symbols = module_dynamic_symbols(product->module);
    for (size_t i = 0; i < spec->n_entries; i++) {
        if (symbols && !module_exports(symbols, spec->entries[i])) {
            struct error err;
            error_set(
                &err, ERR_INPUT,
                "the module does not export the entry %s: define it, not as static or hidden, "
                "and in C++ as extern \"C\"",
                spec->entries[i]);
            Pb__Failure *failure = failure_from_error(&err);
            failure->diagnostics = TAKE(product->diagnostics);
            return outcome_of_failure(failure);
        }
        product_add_symbol(product, spec->entries[i], spec->entries[i]);
    }
    return TAKE(outcome);
}

/* Null if the body draws a diagnostic that only a plain build would word exactly. */
static Pb__Outcome *build_on_prelude(const struct unit *unit, struct scratch *scratch)
{
    g_autoptr(HeaderWarnings) warnings = header_warnings_load(unit->prelude);
    if (!warnings)
        return NULL;
    g_autoptr(GString) text = g_string_new(NULL);
    bool as_file = unit_needs_whole_file(unit);
    if (!as_file)
        text_append_line_marker(text, unit->spec->path);
    g_string_append(text, unit->source->body->str);
    struct build build = {
        .context = unit->context,
        .spec = unit->spec,
        .scratch = scratch,
        .witness = unit->witness,
        .text = text->str,
        .text_is_file = as_file,
        .prelude = unit->prelude,
        .refuses_pop_macro = true,
        .extra_flags = WORDS(linker_flag(unit)),
    };
    AUTO_MESSAGE Pb__Outcome *outcome = build_run(&build);
    if (linker_is_blamed(outcome)) {
        message_free(outcome);
        build.extra_flags = NULL;
        outcome = build_run(&build);
    }
    CLEANUP(own_warnings_release) struct own_warnings own = own_warnings_new(unit_name(unit), NULL);
    g_autofree char *rest =
        own_warnings_deal(outcome_diagnostics(outcome), &(struct own_warnings *){ &own }, 1);
    if (!outcome->entry || header_warnings_surplus(warnings, rest))
        return NULL;
    header_warnings_restore(warnings, unit, &own, outcome->entry->product);
    return TAKE(outcome);
}

static Pb__Outcome *build_plainly(const struct unit *unit, struct scratch *scratch)
{
    g_autoptr(Witness) witness = witness_new(unit->context);
    struct build build = { unit->context, unit->spec, scratch, .witness = witness };
    Pb__Outcome *outcome = build_run(&build);
    if (outcome_is_silent(outcome) && unit->source && unit->task->n_stages > 0)
        prelude_set_aside(unit);
    else if (outcome->entry)
        prelude_weigh(unit, build.text_size);
    return outcome;
}

/* Any state at all tells a later round from the first. */
static Pb__Outcome *another_round(const struct unit *unit, bool precompiled, bool batched)
{
    Pb__Needs *needs = message_new(&pb__needs__descriptor);
    MESSAGE_SET(needs, state, bytes_copy("", 1));
    if (precompiled)
        MESSAGE_APPEND(needs, stages, prelude_stage(unit));
    if (batched) {
        struct digest tag = batch_tag(unit);
        MESSAGE_SET(needs, batch_tag, bytes_copy(&tag, sizeof tag));
        MESSAGE_SET(needs, batch_weight, weight_of(unit));
    }
    return outcome_of_needs(needs);
}

Pb__Outcome *cc_run(const Pb__Task *task, Pb__KernelSpec *spec, struct scratch *scratch)
{
    g_autoptr(Unit) unit = unit_new(task, spec);
    if (!task->has_state) {
        bool precompiled = prelude_is_wanted(unit);
        if (precompiled || unit->outline)
            return another_round(unit, precompiled, unit->outline);
    }
    Pb__Outcome *outcome = unit->prelude ? build_on_prelude(unit, scratch) : NULL;
    return with_entries(outcome ? outcome : build_plainly(unit, scratch), spec);
}

/* Those that the batch leaves out go back to the queue, to be spread over the workers. */
void cc_run_batch(Pb__Task *const *tasks, size_t count, struct scratch *scratch,
                  Pb__Outcome **outcomes)
{
    g_autofree struct unit **units = g_new(struct unit *, count);
    for (size_t i = 0; i < count; i++)
        units[i] =
            unit_new(tasks[i], message_unpack(&pb__kernel_spec__descriptor, tasks[i]->job->spec));
    batch_build(units, count, scratch, outcomes);
    for (size_t i = 0; i < count; i++) {
        if (!outcomes[i])
            outcomes[i] = another_round(units[i], units[i]->prelude, false);
        unit_free(units[i]);
    }
}
