#include "daemon/kernel/cc/batch.h"

#include "daemon/cache/context.h"
#include "daemon/cache/evidence.h"
#include "daemon/kernel/cc/module.h"
#include "daemon/kernel/cc/prelude.h"
#include "daemon/kernel/common/words.h"
#include "proto/message.h"
#include "shared/log.h"

#define MARK_PREFIX "compiled_unit_"

enum {
    MOST_ATTEMPTS = 3,

    /* Every shared object has one function of the C run time to start it, and one to end it. */
    RUNTIME_INITIALIZERS = 2,
};

struct member {
    const struct unit *unit;
    Pb__Outcome **outcome;
    char mark[40]; /* its namespace, or the start of its names */
    bool suspected;
};

static struct member *members_end(const GArray *members)
{
    return (struct member *)members->data + members->len;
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

/* A name that the prelude has too would be overloaded or redeclared in a lone build, but hidden in
 * a batch. These lines make it an error instead. They follow all the members, which therefore
 * cannot use a neighbour's name. */
static void append_probes(GString *text, const struct member *member, GHashTable *probed)
{
    const struct outline *outline = member->unit->outline;
    text_append_line_marker(text, member->mark);
    for (size_t i = 0; i < outline->names->len; i++) {
        char *name = outline->names->pdata[i];
        if (!g_hash_table_add(probed, name))
            continue;
        g_string_append_printf(
            text, "#ifdef %1$s\n#error\n#endif\ntypedef struct compiled_probe %1$s;\n", name);
        if (!unit_is_cxx(member->unit))
            g_string_append_printf(text, "enum %1$s { compiled_probe_of_%1$s };\n", name);
    }
    if (!unit_is_cxx(member->unit))
        return;

    /* Here a name is ambiguous if a namespace that the prelude or the member uses has it too. */
    g_string_append_printf(text, "namespace %sprobes {\n", member->mark);
    for (size_t i = 0; i < outline->namespaces->len; i++)
        g_string_append_printf(text, "using namespace %s;\n",
                               (char *)outline->namespaces->pdata[i]);
    for (size_t i = 0; i < outline->names->len; i++)
        g_string_append_printf(text, "typedef %1$s compiled_probe_of_%1$s;\n",
                               (char *)outline->names->pdata[i]);
    g_string_append(text, "}\n");
}

/* Only the compiler knows whether its target has fused multiply-add, which gcc then forms across
 * statements by default. A missing header stops it at once. */
static void append_rounding_probe(GString *text, const struct unit *unit)
{
    g_string_append(text, "#if defined __FAST_MATH__ || defined __ASSOCIATIVE_MATH__");
    if (!unit->flags.names_contraction)
        g_string_append(text, " || (defined __FP_FAST_FMAF && !defined __clang__)");
    g_string_append(text, "\n#include <a batch could change how these flags round>\n#endif\n");
}

/* Without `extern "C"`, an entry keeps its name for __func__ and gets a symbol of its own. */
static void append_body(GString *text, const struct unit *unit)
{
    const GString *body = unit->source->body;
    text_append_line_marker(text, unit->spec->path);
    size_t start = text->len;
    g_string_append_len(text, body->str, (gssize)body->len);
    g_string_append_c(text, '\n');
    for (size_t i = 0; i < unit->outline->linkage->len; i++) {
        const struct token *token = &g_array_index(unit->outline->linkage, struct token, i);
        memset(text->str + start + (token->start - body->str), ' ', token->length);
    }
}

static void append_pragmas(GString *text, const char *pragma, const GPtrArray *names)
{
    for (size_t i = 0; i < names->len; i++)
        g_string_append_printf(text, "#pragma %s(\"%s\")\n", pragma, (char *)names->pdata[i]);
}

static void append_renaming(GString *text, const struct member *member, const char *name)
{
    g_string_append_printf(text, "#undef %1$s\n#define %1$s %2$s%1$s\n", name, member->mark);
}

static void append_member(GString *text, const struct member *member)
{
    const struct unit *unit = member->unit;
    const GPtrArray *names = unit->outline->names;
    append_pragmas(text, "push_macro", unit->outline->macros);

    /* A macro of the prelude may hold a _Pragma. */
    g_string_append(text, "#pragma pack(push)\n#pragma GCC diagnostic push\n");

    /* A macro of the prelude that would show a changed name now draws an error. */
    append_renaming(text, member, "__PRETTY_FUNCTION__");
    if (unit_is_cxx(unit)) {
        g_string_append_printf(text, "namespace %s {\n", member->mark);
        append_body(text, unit);
        g_string_append(text, "}\n");
    } else {
        append_renaming(text, member, "__func__");
        append_renaming(text, member, "__FUNCTION__");
        append_pragmas(text, "push_macro", names);
        for (size_t i = 0; i < names->len; i++)
            append_renaming(text, member, names->pdata[i]);
        append_body(text, unit);
        append_pragmas(text, "pop_macro", names);
    }
    g_string_append(text, "#pragma GCC diagnostic pop\n#pragma pack(pop)\n");
    append_pragmas(text, "pop_macro", unit->outline->macros);
}

static GString *batch_text(const GArray *members, const struct unit *first)
{
    GString *text = g_string_new(NULL);
    append_rounding_probe(text, first);
    g_string_append(text, first->prelude ? "" : first->source->prelude->str);
    g_autoptr(GHashTable) probed = g_hash_table_new(g_str_hash, g_str_equal);

    /* A macro of the prelude may use __COUNTER__, which would count a neighbour's uses too. */
    g_string_append(text, "enum { compiled_counter = __COUNTER__ };\n");
    for (struct member *member = (void *)members->data; member < members_end(members); member++)
        append_member(text, member);
    for (struct member *member = (void *)members->data; member < members_end(members); member++)
        append_probes(text, member, probed);
    text_append_line_marker(text, "compiled_batch");
    g_string_append(
        text, "typedef char compiled_uncounted[__COUNTER__ == compiled_counter + 1 ? 1 : -1];\n");
    return text;
}

static Pb__Outcome *compile_with(const GArray *members, const char *linker, struct scratch *scratch)
{
    const struct unit *first = g_array_index(members, struct member, 0).unit;
    g_autoptr(GString) text = batch_text(members, first);
    g_autoptr(Witness) witness = witness_new(first->context);

    /* One job's unresolved symbol would keep all from loading. A lone C job may leave the maths
     * library to the program that loads it. */
    struct build build = {
        .context = first->context,
        .spec = first->spec,
        .scratch = scratch,
        .witness = witness,
        .text = text,
        .has_split_text = true,
        .prelude = first->prelude,
        .extra_flags =
            WORDS("-Wl,-z,defs,--push-state,--as-needed", "-lm", "-Wl,--pop-state", linker),
    };
    Pb__Outcome *outcome = build_run(&build);
    if (outcome->entry && !first->prelude)
        prelude_weigh(first, build.text_size);
    return outcome;
}

/* gold reads a large library's symbols in half the time, which is a tenth of a batch's. */
static Pb__Outcome *compile(const GArray *members, struct scratch *scratch)
{
    const struct unit *first = g_array_index(members, struct member, 0).unit;
    g_autofree char *gold = context_find_command(first->context, "ld.gold");
    if (gold && first->flags.names_library && !first->flags.steers_linker) {
        AUTO_MESSAGE Pb__Outcome *outcome = compile_with(members, "-fuse-ld=gold", scratch);
        if (!strstr(outcome_diagnostics(outcome), "gold"))
            return TAKE(outcome);
    }
    return compile_with(members, NULL, scratch);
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
    for (struct member *member = (void *)members->data; member < members_end(members); member++) {
        const char *path = member->unit->spec->path;
        bool is_distinct = path;
        for (struct member *other = (void *)members->data; other < members_end(members); other++) {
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
        for (struct member *member = (void *)members->data; member < members_end(members);
             member++) {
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

/* False if the batch is spoiled; the members to blame, if any are known, are then suspected. */
static bool attempt(GArray *members, struct scratch *scratch)
{
    AUTO_MESSAGE Pb__Outcome *outcome = compile(members, scratch);
    if (!outcome_is_silent(outcome) || outcome->entry->uncached_reason) {
        log_debug("a batch of %u is spoiled: %s", members->len, outcome_diagnostics(outcome));
        suspect_those_named(members, outcome_diagnostics(outcome));
        return false;
    }
    ProtobufCBinaryData module = outcome->entry->product->module;
    g_autoptr(GArray) symbols = module_all_symbols(module);
    g_autoptr(GArray) exports = module_dynamic_symbols(module);
    if (!symbols || !exports || !keeps_state_apart(members, symbols) ||
        !runs_only_the_prelude_at_load(module, symbols))
        return false;

    for (struct member *member = (void *)members->data; member < members_end(members); member++) {
        Pb__Entry *entry = entry_for(member, outcome->entry, exports);
        *member->outcome = entry ? outcome_of_entry(entry) : NULL;
    }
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
    g_autoptr(GArray) members = g_array_new(false, false, sizeof(struct member));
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
    if (members->len < 2 || !prelude_is_silent(model, scratch))
        return;
    for (int tries = 0; tries < MOST_ATTEMPTS && members->len > 1; tries++) {
        if (attempt(members, scratch) || !drop_suspects(members))
            return;
    }
}
