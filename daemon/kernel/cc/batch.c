#include "daemon/kernel/cc/batch.h"

#include "daemon/cache/context.h"
#include "daemon/cache/evidence.h"
#include "daemon/kernel/cc/admission.h"
#include "daemon/kernel/cc/call_graph.h"
#include "daemon/kernel/cc/isolation.h"
#include "daemon/kernel/cc/linker.h"
#include "daemon/kernel/cc/module.h"
#include "daemon/kernel/cc/prelude.h"
#include "daemon/kernel/cc/rounding.h"
#include "daemon/kernel/cc/toolchain.h"
#include "daemon/kernel/cc/vocabulary.h"
#include "daemon/kernel/cc/weight.h"
#include "daemon/kernel/common/words.h"
#include "proto/message.h"
#include "shared/clock.h"
#include "shared/io.h"
#include "shared/log.h"

#define DUMP_FLAG "-fdump-ipa-whole-program="

enum {
    MOST_ATTEMPTS = 3
};

struct batch {
    GArray *members; /* struct member */
    const struct unit *model;
    struct scratch *scratch;

    /* Of every run, so that a header which changes between the trial and the build is noticed. */
    struct witness *witness;

    const char *linker; /* a flag; null for the compiler's own choice */
    char *dump;         /* where gcc is to write its call graph; null for clang */
    struct header_warnings *warnings;
};

static void member_release(void *pointer)
{
    struct member *member = pointer;
    own_warnings_release(&member->warnings);
    g_hash_table_unref(member->usage.callees);
    g_free(member->mark);
}

static void batch_release(struct batch *batch)
{
    g_array_unref(batch->members);
    g_clear_pointer(&batch->witness, witness_free);
    g_free(batch->dump);
    g_clear_pointer(&batch->warnings, header_warnings_free);
}

struct digest batch_tag(const struct unit *unit)
{
    struct digest prelude = prelude_identity(unit);
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_add(&hasher, &prelude, sizeof prelude);
    hasher_add_string(&hasher, context_directory(unit->context));
    for (size_t i = 0; i < unit->spec->n_flags; i++)
        hasher_add_string(&hasher, unit->spec->flags[i]);

    /* Templates take long and gain little, so they are spread over the workers on their own. */
    hasher_add(&hasher, &unit->outline->has_templates, sizeof(bool));
    return hasher_finish(&hasher);
}

static struct build build_of(const struct batch *batch, const char *text, const char *stop,
                             const char *const *flags)
{
    return (struct build){
        .context = batch->model->context,
        .spec = batch->model->spec,
        .scratch = batch->scratch,
        .witness = batch->witness,
        .text = text,
        .stop = stop,
        .prelude = batch->model->prelude,
        .extra_flags = flags,
    };
}

static Pb__Outcome *run_compiler(const struct batch *batch, const char *text, const char *stop,
                                 const char *const *flags)
{
    struct build build = build_of(batch, text, stop, flags);
    return build_run(&build);
}

static char *text_of(const struct batch *batch)
{
    const struct unit *model = batch->model;
    return batch_text(batch->members, model->prelude ? "" : model->source->prelude->str);
}

/* Does without the linker or the dump if the compiler, which a wrapper may hide, objects to it. */
static Pb__Outcome *compile(struct batch *batch, const char *text)
{
    /* A lone C job may leave the maths library to the program that loads it. */
    g_autofree char *checks = isolation_link_flag(batch->members);
    const char *flags[8] = { checks, "-Wl,--push-state,--as-needed", "-lm", "-Wl,--pop-state" };
    const char **next = flags + 4;
    g_autofree char *dump_flag = g_strconcat(DUMP_FLAG, batch->dump, NULL);
    if (batch->dump) {
        *next++ = dump_flag;
        *next++ = "-fno-ipa-icf"; /* two jobs' equal functions would draw their warnings once */
    }
    *next = batch->linker;

    AUTO_MESSAGE Pb__Outcome *outcome = run_compiler(batch, text, NULL, flags);
    if (batch->dump && strstr(outcome_diagnostics(outcome), DUMP_FLAG))
        g_clear_pointer(&batch->dump, g_free);
    else if (batch->linker && linker_is_blamed(outcome))
        batch->linker = NULL;
    else
        return TAKE(outcome);
    return compile(batch, text);
}

static struct call_graph *call_graph_of(const struct batch *batch, const char *text)
{
    if (batch->dump) {
        AUTO_FREE char *dump = io_read_file(batch->dump, SIZE_MAX, NULL, NULL);
        return call_graph_from_gcc(dump ? dump : "");
    }
    AUTO_MESSAGE Pb__Outcome *code =
        run_compiler(batch, text, "-S", WORDS("-emit-llvm", "-Xclang", "-disable-llvm-passes"));
    return call_graph_from_llvm(code->entry ? (char *)code->entry->product->module.data : "",
                                MARK_PREFIX);
}

/* Null if these are just the prelude's warnings; or else what spoils the batch. Under a -W flag the
 * prelude may draw one, as about an unused function, that one member hides from the others; so then
 * even silence is compared with a trial. */
static const char *surplus_of(struct batch *batch, const char *printed)
{
    const struct unit *model = batch->model;
    bool needs_trial = *printed || model->prelude || model->flags.warns;
    if (!batch->warnings)
        batch->warnings =
            needs_trial ? prelude_warnings(model, batch->scratch) : header_warnings_new("", "");
    return batch->warnings ? header_warnings_surplus(batch->warnings, printed) : printed;
}

/* A compiler that guesses at a misspelt name points at an innocent neighbour. */
static char *without_guesses(const char *diagnostics)
{
    g_autoptr(GString) kept = g_string_new(NULL);
    g_auto(GStrv) lines = g_strsplit(diagnostics, "\n", -1);
    bool in_guess = false;
    for (char **line = lines; *line; line++) {
        if (strstr(*line, "error:") || strstr(*line, "warning:") || strstr(*line, ": In "))
            in_guess = false;
        const char *guess = strstr(*line, "; did you mean");
        if (!in_guess)
            g_string_append_len(kept, *line, guess ? guess - *line : -1);
        in_guess |= guess != NULL;
    }
    return g_strdup(kept->str);
}

/* False if the compiler failed, or said what only a lone build would word exactly. */
static bool deal_out_diagnostics(struct batch *batch, const Pb__Outcome *outcome)
{
    size_t count = 0;
    g_autofree struct own_warnings **owners = g_new(struct own_warnings *, batch->members->len);
    FOR_EACH_MEMBER (member, batch->members) {
        owners[count++] = &member->warnings;
    }
    g_autofree char *rest = own_warnings_deal(outcome_diagnostics(outcome), owners, count);
    const char *surplus = outcome->entry ? surplus_of(batch, rest) : rest;
    if (!surplus)
        return true;

    log_debug("a batch of %zu is spoiled: %s", count, surplus);
    g_autofree char *certain = without_guesses(rest);
    for (size_t i = 0; i < count; i++) {
        struct member *member = &g_array_index(batch->members, struct member, i);
        member->suspected = own_warnings_named(certain, owners, count, i) ||
                            (outcome->entry && isolation_link_names(member, surplus));
    }
    return false;
}

/* The member's own copy of the batch's entry, or null if that does not serve it. */
static Pb__Entry *entry_for(const struct member *member, const Pb__Entry *shared,
                            const GArray *exports)
{
    const struct unit *unit = member->unit;
    g_autofree char *change = NULL;

    /* Its mark in the data is in the name of a type or template, where a call can see it. */
    if (module_data_holds(shared->product->module, member->mark) ||
        !evidence_holds(shared, unit->context, &change))
        return NULL;
    AUTO_MESSAGE Pb__Entry *entry = message_copy(shared);
    for (size_t i = 0; i < unit->spec->n_entries; i++) {
        g_autofree char *symbol = g_strconcat(member->mark, unit->spec->entries[i], NULL);
        if (!module_exports(exports, symbol))
            return NULL;
        product_add_symbol(entry->product, unit->spec->entries[i], symbol);
    }
    witness_finish(unit->witness, entry);
    return TAKE(entry);
}

static bool defines(const GArray *symbols, const char *part_of_name)
{
    for (size_t i = 0; i < symbols->len; i++) {
        if (strstr(g_array_index(symbols, struct module_symbol, i).name, part_of_name))
            return true;
    }
    return false;
}

static void serve_members(const struct batch *batch, const Pb__Entry *shared, const GArray *symbols,
                          const struct call_graph *calls)
{
    bool rounds_freely = batch->model->flags.rounds_freely ||
                         defines(symbols, FREE_ROUNDING_SIGN) ||
                         rounding_has_complex_products(shared->product->module);
    g_autoptr(GArray) exports = module_dynamic_symbols(shared->product->module);
    FOR_EACH_MEMBER (member, batch->members) {
        if (!call_graph_keeps_rounding(calls, member->mark,
                                       rounds_freely || member->usage.rounds_freely)) {
            log_debug("inlining could change how %s rounds in a batch", unit_name(member->unit));
            continue;
        }
        Pb__Entry *entry = exports ? entry_for(member, shared, exports) : NULL;
        if (!entry)
            continue;
        isolation_set_apart(member, symbols, entry->product);
        header_warnings_restore(batch->warnings, member->unit, &member->warnings, entry->product);
        *member->outcome = outcome_of_entry(entry);
    }
}

static bool drop_suspects(GArray *members)
{
    unsigned before = members->len;
    for (unsigned i = before; i-- > 0;) {
        if (g_array_index(members, struct member, i).suspected)
            g_array_remove_index(members, i);
    }
    return members->len < before;
}

/* Has the compiler read the batch again, without making code. False if its warnings spoil it. */
static bool check_again(struct batch *batch)
{
    g_autofree char *text = text_of(batch);
    AUTO_MESSAGE Pb__Outcome *outcome = run_compiler(batch, text, CHECK_ONLY, NULL);
    return deal_out_diagnostics(batch, outcome);
}

/* A member that may hide warnings from the others is taken out, and they are checked without it.
 * It keeps its result only if no other could have hidden any from it. */
static void withdraw_those_with_hidden_warnings(struct batch *batch)
{
    for (int tries = 0; tries < MOST_ATTEMPTS; tries++) {
        size_t hiders = 0;
        FOR_EACH_MEMBER (member, batch->members)
            hiders += member->suspected = member->warnings.may_hide_others;
        FOR_EACH_MEMBER (member, batch->members) {
            if (member->suspected && (tries > 0 || hiders > 1))
                message_free(TAKE(*member->outcome));
        }
        if (!drop_suspects(batch->members) || batch->members->len == 0)
            return;
        if (!check_again(batch))
            break;
    }
    FOR_EACH_MEMBER (member, batch->members)
        message_free(TAKE(*member->outcome));
}

/* Those that may hide warnings are costly to batch. The second reading is nearly all fixed cost, so
 * the rest of the build's time was spent on the tokens. */
static void withdraw_and_weigh(struct batch *batch, uint64_t build_us)
{
    uint64_t tokens = 0;
    g_autoptr(GString) warnings = g_string_new(NULL);
    FOR_EACH_MEMBER (member, batch->members) {
        tokens += member->unit->source->tokens->len;
        g_autofree char *own =
            member->warnings.may_hide_others ? own_warnings_among(&member->warnings, "") : NULL;
        g_string_append(warnings, own ? own : "");
    }
    if (warnings->len == 0)
        return;
    uint64_t began_us = clock_now_us();
    withdraw_those_with_hidden_warnings(batch);
    uint64_t reading_us = MIN(clock_now_us() - began_us, build_us * 3 / 4);
    weight_note_second_reading(batch->model, warnings->str,
                               (uint32_t)(tokens * reading_us / (build_us - reading_us + 1)));
}

/* False if the batch is spoiled; the members to blame, if any are known, are then suspected. */
static bool attempt(struct batch *batch)
{
    uint64_t began_us = clock_now_us();
    g_autofree char *text = text_of(batch);
    AUTO_MESSAGE Pb__Outcome *outcome = compile(batch, text);
    if (!deal_out_diagnostics(batch, outcome) || outcome->entry->uncached_reason)
        return false;
    ProtobufCBinaryData module = outcome->entry->product->module;
    g_autoptr(GArray) symbols = module_all_symbols(module);
    g_autoptr(CallGraph) calls = call_graph_of(batch, text);
    if (!symbols || !isolation_holds(batch->members, module, symbols, calls)) {
        log_debug("a batch of %u is spoiled: its jobs are not isolated", batch->members->len);
        return false;
    }
    serve_members(batch, outcome->entry, symbols, calls);
    withdraw_and_weigh(batch, clock_now_us() - began_us);
    return true;
}

static Pb__Outcome *expand_trial(struct batch *batch, bool on_precompiled)
{
    const struct unit *model = batch->model;
    g_autofree char *text =
        batch_trial_text(batch->members, on_precompiled ? "" : model->source->prelude->str);
    struct build build =
        build_of(batch, text, EXPAND_ONLY, WORDS("-w", on_precompiled ? "-fpch-preprocess" : NULL));
    build.prelude = on_precompiled ? model->prelude : NULL;
    Pb__Outcome *outcome = build_run(&build);
    if (outcome->entry && !model->prelude)
        prelude_weigh(model, build.text_size);
    return outcome;
}

/* Leaves only the members that are admitted. False if that could not be decided. */
static bool admit(struct batch *batch)
{
    const char *prelude = batch->model->prelude;
    g_autofree char *path = prelude ? g_build_filename(prelude, VOCABULARY_FILE, NULL) : NULL;
    AUTO_FREE char *vocabulary = path ? io_read_file(path, SIZE_MAX, NULL, NULL) : NULL;

    /* Only gcc can preprocess on a precompiled header, and a wrapper may hide clang. */
    bool on_precompiled = prelude && batch->dump;
    for (int tries = 0; tries < MOST_ATTEMPTS && (vocabulary || !prelude); tries++) {
        AUTO_MESSAGE Pb__Outcome *trial = expand_trial(batch, on_precompiled);
        if (trial->entry) {
            admission_decide(batch->members, (char *)trial->entry->product->module.data,
                             vocabulary);
            drop_suspects(batch->members);
            return true;
        }
        deal_out_diagnostics(batch, trial);
        bool is_blamed = drop_suspects(batch->members);
        if (batch->members->len < 2 || (!is_blamed && !on_precompiled))
            break;
        on_precompiled &= is_blamed;
    }
    return false;
}

/* A file may have changed since its job got the tag, and a stage may have been built anew. */
static bool fit_together(const struct unit *a, const struct unit *b)
{
    return g_string_equal(a->source->prelude, b->source->prelude) &&
           g_strcmp0(a->prelude, b->prelude) == 0;
}

void batch_build(struct unit *const *units, size_t count, struct scratch *scratch,
                 Pb__Outcome **outcomes)
{
    GArray *members = g_array_new(false, false, sizeof(struct member));
    g_array_set_clear_func(members, member_release);
    CLEANUP(batch_release) struct batch batch = { .members = members, .scratch = scratch };
    const struct unit *model = NULL;
    for (size_t i = 0; i < count; i++) {
        if (units[i]->outline && (!model || units[i]->prelude))
            model = units[i];
    }
    for (size_t i = 0; model && i < count; i++) {
        if (!units[i]->outline || !fit_together(model, units[i]))
            continue;
        char *mark = g_strdup_printf(MARK_PREFIX "%zu_", i);
        struct member member = { units[i], &outcomes[i], mark,
                                 .usage.callees =
                                     g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                                 .warnings = own_warnings_new(unit_name(units[i]), mark) };
        g_array_append_val(members, member);
    }
    const char *directory = model && members->len > 1 ? scratch_directory(scratch, NULL) : NULL;
    if (!directory)
        return;
    batch.model = model;
    batch.witness = witness_new(model->context);
    batch.linker = linker_flag(model);
    if (toolchain_driver(model->spec, model->context) != DRIVER_CLANG)
        batch.dump = g_build_filename(directory, "calls", NULL);
    if (!admit(&batch))
        return;
    for (int tries = 0; tries < MOST_ATTEMPTS && members->len > 1; tries++) {
        if (attempt(&batch) || !drop_suspects(members))
            return;
    }
}
