#include "daemon/kernel/cc/batch.h"

#include "daemon/cache/context.h"
#include "daemon/cache/evidence.h"
#include "daemon/kernel/cc/batch_text.h"
#include "daemon/kernel/cc/call_graph.h"
#include "daemon/kernel/cc/module.h"
#include "daemon/kernel/cc/prelude.h"
#include "daemon/kernel/common/words.h"
#include "proto/message.h"
#include "shared/io.h"
#include "shared/log.h"

#define DUMP_FLAG "-fdump-ipa-whole-program="

enum {
    MOST_ATTEMPTS = 3,

    /* Every shared object has one function of the C run time to start it, and one to end it. */
    RUNTIME_INITIALIZERS = 2,
};

/* Each reads a large library's symbols in half the time of the next, the last in half of ld's. */
static const struct linker {
    const char *program, *flag;
} quick_linkers[] = {
    { "ld.lld", "-fuse-ld=lld" },
    { "ld.gold", "-fuse-ld=gold" },
};

struct batch {
    GArray *members; /* struct member */
    const struct unit *model;
    struct scratch *scratch;
    const char *directory;

    const struct linker *linker; /* null for the compiler's own choice */
    char *dump;                  /* where gcc is to write its call graph; null for clang */
    struct header_warnings *warnings;
};

static void batch_release(struct batch *batch)
{
    g_array_unref(batch->members);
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

static const struct linker *linker_for(const struct unit *unit)
{
    if (!unit->flags.names_library || unit->flags.steers_linker)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(quick_linkers); i++) {
        g_autofree char *path = context_find_command(unit->context, quick_linkers[i].program);
        if (path)
            return &quick_linkers[i];
    }
    return NULL;
}

static Pb__Outcome *run_compiler(const struct batch *batch, const char *text, const char *stop,
                                 const char *const *flags)
{
    const struct unit *model = batch->model;
    g_autoptr(Witness) witness = witness_new(model->context);
    struct build build = {
        .context = model->context,
        .spec = model->spec,
        .scratch = batch->scratch,
        .witness = witness,
        .text = text,
        .stop = stop,
        .prelude = model->prelude,
        .extra_flags = flags,
    };
    Pb__Outcome *outcome = build_run(&build);
    if (outcome->entry && !model->prelude)
        prelude_weigh(model, build.text_size);
    return outcome;
}

/* Does without the linker or the dump if the compiler, which a wrapper may hide, objects to it. */
static Pb__Outcome *compile(struct batch *batch, const char *text)
{
    /* One job's unresolved symbol would keep all from loading. A lone C job may leave the maths
     * library to the program that loads it. */
    const char *flags[6] = { "-Wl,-z,defs,--push-state,--as-needed", "-lm", "-Wl,--pop-state" };
    const char **next = flags + 3;
    g_autofree char *dump_flag = g_strconcat(DUMP_FLAG, batch->dump, NULL);
    if (batch->dump)
        *next++ = dump_flag;
    if (batch->linker)
        *next = batch->linker->flag;

    AUTO_MESSAGE Pb__Outcome *outcome = run_compiler(batch, text, NULL, flags);
    const char *printed = outcome_diagnostics(outcome);
    if (batch->dump && strstr(printed, DUMP_FLAG))
        g_clear_pointer(&batch->dump, g_free);
    else if (batch->linker &&
             (strstr(printed, batch->linker->program) || strstr(printed, "-fuse-ld")))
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

/* Under a -W flag the prelude may draw a warning, as about an unused function, that one member
 * hides from the others; so then even silence is compared with a trial. */
static bool draws_no_diagnostic(struct batch *batch, const Pb__Outcome *outcome)
{
    const struct unit *model = batch->model;
    bool has_prelude = model->source->prelude->len > 0;
    if (!outcome->entry || !has_prelude)
        return outcome_is_silent(outcome);
    if (outcome_is_silent(outcome) && !model->prelude && !model->flags.warns)
        return true;
    if (!batch->warnings)
        batch->warnings = prelude_warnings(model, batch->scratch);
    return batch->warnings && header_warnings_explain(batch->warnings, outcome);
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

static void suspect_those_named(GArray *members, const char *printed)
{
    g_autofree char *diagnostics = without_guesses(printed);
    FOR_EACH_MEMBER (member, members) {
        const char *path = member->unit->spec->path;
        bool is_distinct = path;
        FOR_EACH_MEMBER (other, members) {
            is_distinct &= other == member || g_strcmp0(other->unit->spec->path, path) != 0;
        }
        g_autofree char *place = g_strconcat(path, ":", NULL);
        member->suspected =
            strstr(diagnostics, member->mark) || (is_distinct && strstr(diagnostics, place));
    }
}

static bool uses_word(const struct unit *unit, const char *word)
{
    const GArray *tokens = unit->source->tokens;
    for (size_t i = 0; i < tokens->len; i++) {
        if (token_is(&g_array_index(tokens, struct token, i), word))
            return true;
    }
    return false;
}

/* A variable that is no one job's would be shared here, and private in a lone build. */
static bool keeps_state_apart(GArray *members, const GArray *symbols)
{
    bool apart = true;
    for (size_t i = 0; i < symbols->len; i++) {
        const struct module_symbol *symbol = &g_array_index(symbols, struct module_symbol, i);
        if (!symbol->is_state || strstr(symbol->name, MARK_PREFIX) ||
            STARTS_WITH_ONE_OF(symbol->name, "completed.", "DW.ref.", "_ZStL8__ioinit", "_DYNAMIC",
                               "_GLOBAL_OFFSET_TABLE_"))
            continue;
        apart = false;
        g_autofree char *word = g_strndup(symbol->name, strcspn(symbol->name, "."));
        FOR_EACH_MEMBER (member, members) {
            member->suspected |= uses_word(member->unit, word);
        }
    }
    return apart;
}

static bool runs_only_the_prelude_at_load(ProtobufCBinaryData module, const GArray *symbols)
{
    size_t expected = RUNTIME_INITIALIZERS;
    for (size_t i = 0; i < symbols->len; i++) {
        const char *name = g_array_index(symbols, struct module_symbol, i).name;
        if (g_str_has_prefix(name, "_GLOBAL__sub_I_"))
            expected = RUNTIME_INITIALIZERS + 1;
    }
    return module_count_initializers(module) <= expected;
}

/* Null unless exactly one exported symbol is the entry's. */
static const char *symbol_of_entry(const struct member *member, const char *entry,
                                   const GArray *exports)
{
    bool is_cxx = unit_is_cxx(member->unit);
    g_autofree char *wanted = is_cxx ? g_strdup_printf("_ZN%zu%s%zu%sE", strlen(member->mark),
                                                       member->mark, strlen(entry), entry)
                                     : g_strconcat(member->mark, entry, NULL);
    const char *found = NULL;
    for (size_t i = 0; i < exports->len; i++) {
        const char *name = g_array_index(exports, struct module_symbol, i).name;
        if (!(is_cxx ? g_str_has_prefix(name, wanted) : g_str_equal(name, wanted)))
            continue;
        if (found)
            return NULL;
        found = name;
    }
    return found;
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
        const char *symbol = symbol_of_entry(member, unit->spec->entries[i], exports);
        if (!symbol)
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

static void serve_members(const struct batch *batch, const char *text, const Pb__Entry *shared,
                          const GArray *symbols)
{
    g_autoptr(CallGraph) calls = call_graph_of(batch, text);
    bool rounds_freely = batch->model->flags.rounds_freely || defines(symbols, FREE_ROUNDING_SIGN);
    g_autoptr(GArray) exports = module_dynamic_symbols(shared->product->module);
    FOR_EACH_MEMBER (member, batch->members) {
        if (!call_graph_keeps_rounding(calls, member->mark,
                                       rounds_freely || member->unit->outline->rounds_freely)) {
            log_debug("inlining could change how %s rounds in a batch",
                      member->unit->task->job->label ?: "a job");
            continue;
        }
        Pb__Entry *entry = exports ? entry_for(member, shared, exports) : NULL;
        if (entry && batch->warnings)
            header_warnings_restore(batch->warnings, member->unit, entry->product);
        *member->outcome = entry ? outcome_of_entry(entry) : NULL;
    }
}

/* False if the batch is spoiled; the members to blame, if any are known, are then suspected. */
static bool attempt(struct batch *batch)
{
    g_autofree char *text = batch_text(batch->members, batch->directory, NULL);
    if (!text)
        return false;
    AUTO_MESSAGE Pb__Outcome *outcome = compile(batch, text);
    if (!draws_no_diagnostic(batch, outcome) || outcome->entry->uncached_reason) {
        log_debug("a batch of %u is spoiled: %s", batch->members->len,
                  outcome_diagnostics(outcome));
        suspect_those_named(batch->members, outcome_diagnostics(outcome));
        return false;
    }
    ProtobufCBinaryData module = outcome->entry->product->module;
    g_autoptr(GArray) symbols = module_all_symbols(module);
    if (!symbols || !keeps_state_apart(batch->members, symbols) ||
        !runs_only_the_prelude_at_load(module, symbols))
        return false;
    serve_members(batch, text, outcome->entry, symbols);
    return true;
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
    CLEANUP(batch_release) struct batch batch = { .members = members, .scratch = scratch };
    const struct unit *model = NULL;
    for (size_t i = 0; i < count; i++) {
        if (units[i]->outline && (!model || units[i]->prelude))
            model = units[i];
    }
    for (size_t i = 0; model && i < count; i++) {
        if (!units[i]->outline || !fit_together(model, units[i]))
            continue;
        struct member member = { .unit = units[i], .outcome = &outcomes[i] };
        g_snprintf(member.mark, sizeof member.mark, MARK_PREFIX "%zu_", i);
        g_array_append_val(members, member);
    }
    batch.directory = members->len > 1 ? scratch_directory(scratch, NULL) : NULL;
    if (!batch.directory)
        return;
    batch.model = model;
    batch.linker = linker_for(model);
    if (build_driver(model->spec, model->context) != DRIVER_CLANG)
        batch.dump = g_build_filename(batch.directory, "calls", NULL);
    for (int tries = 0; tries < MOST_ATTEMPTS && members->len > 1; tries++) {
        if (attempt(&batch) || !drop_suspects(members))
            return;
    }
}
