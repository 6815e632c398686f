#include "daemon/kernel/cc/prelude.h"

#include "daemon/cache/memo.h"
#include "daemon/kernel/cc/pragmas.h"
#include "daemon/kernel/cc/toolchain.h"
#include "daemon/kernel/cc/vocabulary.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/common/words.h"
#include "proto/message.h"
#include "shared/io.h"

enum {
    /* About 50 ms of parsing. Below it, loading a precompiled header saves little. */
    HEAVY_TEXT_SIZE = 512 << 10,
    SET_ASIDE_SECONDS = 120,
};

/* Some declaration, since an empty translation unit draws a warning. */
#define TRIAL_BODY "typedef int compiled_trial;\n"

#define LOST_MACRO "compiled_lost_macro"

Pb__Job *prelude_stage(const struct unit *unit)
{
    g_autoptr(GPtrArray) flags = flags_for_compiling(unit->spec);
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    GString *prelude = unit->source->prelude;
    spec.language = unit->spec->language;
    spec.compiler = unit->spec->compiler;
    spec.flags = (char **)flags->pdata;
    spec.n_flags = flags->len;
    MESSAGE_SET(&spec, source, ((ProtobufCBinaryData){ prelude->len, (uint8_t *)prelude->str }));
    const char *owner = unit->task->job->label;
    g_autofree char *label = g_strconcat("prelude of ", owner ? owner : "a kernel", NULL);
    return stage_new(prelude_job.name, label, &spec);
}

static bool prelude_key(const Pb__Job *job, struct key *key, struct error *err)
{
    AUTO_MESSAGE Pb__KernelSpec *spec = message_unpack(&pb__kernel_spec__descriptor, job->spec);
    if (!spec)
        return error_set(err, ERR_INPUT, "the prelude's job is malformed");
    key_add_list(key, "flags", spec->flags, spec->n_flags);
    key_add(key, "source", spec->source.data, spec->source.len);
    return toolchain_add_to_key(spec, job->context, key, err);
}

struct digest prelude_identity(const struct unit *unit)
{
    AUTO_MESSAGE Pb__Job *stage = prelude_stage(unit);
    Pb__Job job = *stage;
    job.context = unit->task->job->context;
    struct key *key = key_new(prelude_job.name);
    prelude_key(&job, key, NULL);
    key_seal(key);
    struct digest identity = key->digest;
    key_free(key);
    return identity;
}

/* What the memo holds for a prelude. */
union sighting {
    struct {
        int64_t set_aside_until; /* in seconds of the calendar */
        uint8_t last_body[16];   /* the start of its digest */
    };
    struct digest digest;
};

bool prelude_is_wanted(const struct unit *unit)
{
    /* A job that stores nothing has nowhere to keep a precompiled header. */
    bool is_stored = !unit->context || !unit->context->without_cache;
    if (!is_stored || !unit->source || unit->source->prelude->len == 0)
        return false;
    struct digest identity = prelude_identity(unit);
    struct digest body = digest_of(unit->source->body->str, unit->source->body->len);
    union sighting last, next = { .digest = { { 0 } } };
    bool seen = memo_find(MEMO_PRELUDE, &identity, &last.digest);
    if (seen && last.set_aside_until > time(NULL))
        return false;
    memcpy(next.last_body, body.bytes, sizeof next.last_body);
    memo_store(MEMO_PRELUDE, &identity, &next.digest);

    /* The same source again means that somebody is editing its headers, and nothing is shared. */
    return seen && memcmp(last.last_body, next.last_body, sizeof next.last_body) != 0;
}

void prelude_set_aside(const struct unit *unit)
{
    struct digest identity = prelude_identity(unit);
    union sighting next = { .digest = { { 0 } } };
    next.set_aside_until = time(NULL) + SET_ASIDE_SECONDS;
    memo_store(MEMO_PRELUDE, &identity, &next.digest);
}

void prelude_weigh(const struct unit *unit, uint64_t text_size)
{
    if (unit->source && unit->source->prelude->len > 0 && text_size < HEAVY_TEXT_SIZE)
        prelude_set_aside(unit);
}

static Pb__Outcome *try_plainly(struct build build, const char *prelude)
{
    g_autofree char *text = g_strconcat(prelude, TRIAL_BODY, NULL);
    build.text = text;
    build.stop = "-c";
    return build_run(&build);
}

struct header_warnings *prelude_warnings(const struct unit *unit, struct scratch *scratch)
{
    if (unit->prelude)
        return header_warnings_load(unit->prelude);
    if (unit->source->prelude->len == 0)
        return header_warnings_new("", "");
    g_autoptr(Witness) witness = witness_new(unit->context);
    struct build build = { unit->context, unit->spec, scratch, .witness = witness };
    AUTO_MESSAGE Pb__Outcome *trial = try_plainly(build, unit->source->prelude->str);
    const char *printed = outcome_diagnostics(trial);
    return trial->entry ? header_warnings_new(printed, printed) : NULL;
}

static bool is_promising(const Pb__Outcome *outcome)
{
    return outcome->entry && !outcome->entry->uncached_reason;
}

/* clang takes a header from "-" only, and gcc from anything else. A wrapper may hide either. */
static Pb__Outcome *compile_header(struct build build, const char *directory)
{
    g_autofree char *output = g_build_filename(directory, PRELUDE_HEADER ".gch", NULL);
    build.header_output = output;
    AUTO_MESSAGE Pb__Outcome *outcome = build_run(&build);
    if (outcome->entry)
        return TAKE(outcome);
    build.input_name = INPUT_DESCRIPTOR;
    return build_run(&build);
}

/* The compiler falls back on the header itself when it cannot use the precompiled one, so that
 * holds only an error. */
static Pb__Outcome *try_header(struct build build, const char *directory)
{
    static const char refusal[] = "#error the precompiled prelude was not used\n";
    g_autofree char *header = g_build_filename(directory, PRELUDE_HEADER, NULL);
    struct error err;
    if (!io_replace_file(header, refusal, strlen(refusal), 0600, &err))
        return outcome_of_error(&err);
    build.prelude = directory;
    build.text = TRIAL_BODY;
    return build_run(&build);
}

/* Without the file, no batch is built on the prelude. */
static void save_vocabulary(const char *expanded, bool is_cxx, const char *directory)
{
    g_autofree char *words = vocabulary_of(expanded, is_cxx);
    g_autofree char *path = g_build_filename(directory, VOCABULARY_FILE, NULL);
    if (words)
        io_replace_file(path, words, strlen(words), 0600, NULL);
}

/* Text to follow a prelude. It expands to LOST_MACRO if the prelude has undefined a macro of the
 * compiler or of a flag: gcc defines such a macro again when it loads a precompiled header. */
static char *macro_probes(const char *definitions)
{
    static const char directive[] = "#define ";
    GString *probes = g_string_new(NULL);
    g_auto(GStrv) lines = g_strsplit(definitions, "\n", -1);
    for (char **line = lines; *line; line++) {
        if (!g_str_has_prefix(*line, directive))
            continue;
        const char *name = *line + strlen(directive);
        g_string_append_printf(probes, "#ifndef %.*s\n" LOST_MACRO "\n#endif\n",
                               (int)strcspn(name, " ("), name);
    }
    return g_string_free(probes, false);
}

/* Sets the build's `text_size`. */
static Pb__Outcome *expand_with_probes(struct build *build)
{
    struct build expansion = *build;
    expansion.stop = EXPAND_ONLY;
    struct build listing = expansion;
    listing.text = "";
    listing.extra_flags = WORDS("-dM");
    AUTO_MESSAGE Pb__Outcome *predefined = build_run(&listing);
    if (!is_promising(predefined))
        return TAKE(predefined);

    const char *definitions = (char *)predefined->entry->product->module.data;
    g_autofree char *probes = macro_probes(definitions);
    g_autofree char *text = g_strconcat(build->text, probes, NULL);
    expansion.text = text;
    Pb__Outcome *outcome = build_run(&expansion);
    build->text_size = expansion.text_size;
    return outcome;
}

/* Each `register` must be followed by mere words up to the end of a declarator or of a quotation.
 * The name of a register would need a bracket before that. */
static bool reserves_no_register(const char *expanded)
{
    return !g_regex_match_simple("\\bregister\\b(?![\\w\\s*&:./-]*+[=;,)\"])", expanded,
                                 G_REGEX_RAW, 0);
}

/* Besides declarations, a prelude leaves pragmas, macros and reserved registers behind. gcc does
 * not restore all of those. */
static bool survives_precompiling(const char *expanded)
{
    return pragmas_end_within(expanded) && !strstr(expanded, LOST_MACRO) &&
           reserves_no_register(expanded);
}

/* Each step shares the witness, so the last one's entry has the evidence of all. That entry gets
 * the directory as its attachment if all went well. */
static Pb__Outcome *precompile(struct build build, const char *directory)
{
    AUTO_MESSAGE Pb__Outcome *expanded = expand_with_probes(&build);
    const char *text =
        is_promising(expanded) ? (char *)expanded->entry->product->module.data : NULL;
    if (!text || build.text_size < HEAVY_TEXT_SIZE || !survives_precompiling(text))
        return TAKE(expanded);
    save_vocabulary(text, !spec_is_c(build.spec), directory);

    build.stop = "-c";
    AUTO_MESSAGE Pb__Outcome *compiled = compile_header(build, directory);
    if (!is_promising(compiled))
        return TAKE(compiled);
    AUTO_MESSAGE Pb__Outcome *trial = try_header(build, directory);
    if (!is_promising(trial))
        return TAKE(trial);

    bool is_silent = outcome_is_silent(compiled) && outcome_is_silent(trial);
    Pb__Outcome *plain = is_silent ? message_copy(trial) : try_plainly(build, build.text);
    g_autoptr(HeaderWarnings) warnings =
        header_warnings_new(outcome_diagnostics(plain), outcome_diagnostics(trial));
    if (warnings && is_promising(plain) && header_warnings_save(warnings, directory, NULL))
        plain->entry->attachment = g_strdup(directory);
    return plain;
}

/* An entry without an attachment says that the prelude is not worth precompiling, or not safe. */
static Pb__Outcome *prelude_run(const Pb__Task *task, struct scratch *scratch)
{
    struct error err;
    g_autofree char *directory = scratch_subdirectory(scratch, &err);
    if (!directory)
        return outcome_of_error(&err);

    AUTO_MESSAGE Pb__KernelSpec *spec =
        message_unpack(&pb__kernel_spec__descriptor, task->job->spec);
    g_autoptr(Witness) witness = witness_new(task->job->context);
    g_autoptr(GString) prelude = spec_load_source(spec, task->job->context, witness, &err);
    struct build build = { task->job->context, spec, scratch, witness, .text = prelude->str };
    Pb__Outcome *outcome = precompile(build, directory);
    if (outcome->entry) {
        message_free(outcome->entry->product);
        outcome->entry->product = message_new(&pb__product__descriptor);
    }
    return outcome;
}

const struct job_kind prelude_job = {
    .name = "prelude",
    .internal = true,
    .host_only = true,
    .reads_client_files = true,
    .key = prelude_key,
    .run = prelude_run,
};
