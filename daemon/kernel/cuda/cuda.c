#include "daemon/kernel/cuda/cuda.h"

#include <malloc.h>

#include "daemon/cache/fingerprint.h"
#include "daemon/kernel/common/product.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/common/words.h"
#include "daemon/kernel/cuda/attempt.h"
#include "daemon/kernel/cuda/clock.h"
#include "daemon/kernel/cuda/shelf.h"
#include "daemon/worker/serve.h"
#include "proto/message.h"

#define LIBRARY_PART "NVRTC compiler"

enum {
    /* Of headers. Below it, as for cuda_fp16.h, loading a precompiled form saves next to nothing.
     */
    HEAVY_PRELUDE_SIZE = 1 << 20,
    KEPT_MEMORY = 32 << 20,
};

/* Set once in a fork server, for all its workers to inherit. */
static struct {
    char *runtime;
    struct toolkit *toolkit;
    struct nvrtc *nvrtc;
    struct error error; /* if there is no `nvrtc` */
    struct shelf *shelf;
    bool can_hide_clock;
} server;

bool cuda_add_toolchain(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                        struct error *err)
{
    if (spec->n_objects > 0)
        return error_set(err, ERR_INPUT, "a CUDA job cannot link objects");
    g_autoptr(Toolkit) toolkit = toolkit_find(spec->compiler, context, err);
    if (!toolkit)
        return false;
    key_add_string(key, "architecture", spec->architecture);
    key_add_string(key, LIBRARY_PART, toolkit->library);
    key_add_list(key, "CUDA headers", (char **)toolkit->includes->pdata, toolkit->includes->len);
    return true;
}

/* A runtime is STAMP:LIBRARY. The event loop may not stat, so a first round has no stamp; one is
 * needed only to get a new server for a library that was upgraded in place. */
char *cuda_runtime(const Pb__Job *job, const struct key *key)
{
    g_autofree char *library = key_text(key, LIBRARY_PART);
    g_autofree char *runtime = library ? g_strconcat(":", library, NULL) : NULL;
    return runtime ? worker_runtime_name(job->kind, runtime) : NULL;
}

static char *runtime_of(const char *library)
{
    struct stat status = { 0 };
    stat(library, &status);
    struct stamp stamp = stamp_of(&status);
    struct digest digest = digest_of(&stamp, sizeof stamp);
    return g_strdup_printf("%.8s:%s", digest_text(&digest).text, library);
}

/* The first compile sets up what all the later ones, in forks, then share. */
void cuda_warm(const char *runtime)
{
    g_auto(GStrv) variables = g_listenv();
    for (char **name = variables; *name; name++) {
        if (STARTS_WITH_ONE_OF(*name, "NVRTC_", "EDG_", "TZ"))
            unsetenv(*name);
    }

    /* Each compile would otherwise give its memory back, and fault it in again. */
    mallopt(M_MMAP_THRESHOLD, KEPT_MEMORY);
    mallopt(M_TRIM_THRESHOLD, KEPT_MEMORY);

    server.toolkit = toolkit_of_library(strchr(runtime, ':') + 1);
    server.runtime = runtime_of(server.toolkit->library);
    server.nvrtc = nvrtc_load(server.toolkit, &server.error);
    if (!server.nvrtc)
        return;
    g_autoptr(GPtrArray) options = g_ptr_array_new();
    struct nvrtc_input input = {
        .name = "warm.cu",
        .source = "__global__ void warm(float *x) { *x = expf(*x); }",
        .options = options,
    };
    message_free(nvrtc_compile(server.nvrtc, &input));
    server.can_hide_clock = clock_can_be_hidden(server.nvrtc);
    server.shelf = nvrtc_can_precompile(server.nvrtc) ? shelf_new() : NULL;
}

static GPtrArray *options_of(const Pb__KernelSpec *spec)
{
    GPtrArray *options = g_ptr_array_new_with_free_func(g_free);
    if (spec->architecture)
        g_ptr_array_add(options, g_strconcat("--gpu-architecture=", spec->architecture, NULL));

    /* NVRTC refuses these of nvcc's, which make no difference to device code. */
    for (size_t i = 0; i < spec->n_flags; i++) {
        if (!IS_ONE_OF(spec->flags[i], "-O0", "-O1", "-O2", "-O3", "-cubin", "--cubin"))
            g_ptr_array_add(options, g_strdup(spec->flags[i]));
    }
    for (size_t i = 0; i < server.toolkit->includes->len; i++)
        g_ptr_array_add(options, g_strconcat("-I", server.toolkit->includes->pdata[i], NULL));
    return options;
}

/* Whether an option puts the names of files and directories in the module. */
static bool records_files(const GPtrArray *options)
{
    for (size_t i = 0; i < options->len; i++) {
        if (IS_ONE_OF(options->pdata[i], "-G", "--device-debug", "-lineinfo",
                      "--generate-line-info"))
            return true;
    }
    return false;
}

/* The directives at the top, up to the last #include and without the comments between them. It
 * need not be exact: NVRTC uses a precompiled header only for a source that starts the same. */
static char *prelude_of(const char *source)
{
    GString *directives = g_string_new(NULL);
    size_t length = 0;
    for (const char *at = source, *next; *(at += strspn(at, " \t\r\n")); at = next) {
        const char *comment_end = g_str_has_prefix(at, "/*") ? strstr(at + 2, "*/") : NULL;
        next = comment_end ? comment_end + 2 : strchrnul(at, '\n');
        if (STARTS_WITH_ONE_OF(at, "#include", "#define", "#undef", "#pragma"))
            g_string_append_c(g_string_append_len(directives, at, next - at), '\n');
        else if (!STARTS_WITH_ONE_OF(at, "/*", "//"))
            break;
        if (g_str_has_prefix(at, "#include"))
            length = directives->len;
    }
    return g_string_free(g_string_truncate(directives, length), FALSE);
}

/* False if the job is not to use a precompiled header. Relative includes start at the source's
 * directory, and the header's evidence covers the client's. */
static bool name_prelude(const struct nvrtc_input *input, const char *prelude, struct digest *name)
{
    g_autofree char *directory = g_path_get_dirname(input->name);
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_add_string(&hasher, prelude);
    hasher_add_string(&hasher, directory);
    for (size_t i = 0; i < input->options->len; i++) {
        const char *option = input->options->pdata[i];
        if (strstr(option, "-pch"))
            return false;
        hasher_add_string(&hasher, option);
    }
    *name = hasher_finish(&hasher);
    return server.shelf && *prelude && !records_files(input->options);
}

/* Runs with an option that names a precompiled header. Null unless that succeeds and NVRTC's first
 * line confirms `verb`; the line is then taken out of the diagnostics. */
static Pb__Outcome *run_with_header(struct attempt attempt, const char *option, const char *verb,
                                    const char *path)
{
    g_autofree char *argument = g_strconcat(option, path, NULL);
    g_autoptr(GPtrArray) options = g_ptr_array_new();
    g_ptr_array_extend(options, (GPtrArray *)attempt.input.options, NULL, NULL);
    g_ptr_array_add(options, argument);
    attempt.input.options = options;
    AUTO_MESSAGE Pb__Outcome *outcome = attempt_run(&attempt);

    g_autofree char *confirmation = g_strdup_printf("\"%s\": %s precompiled header file \"%s\"\n",
                                                    attempt.input.name, verb, path);
    if (!outcome->entry || !g_str_has_prefix(outcome_diagnostics(outcome), confirmation))
        return NULL;
    g_autofree char *log = outcome->entry->product->diagnostics;
    const char *rest = log + strlen(confirmation);
    outcome->entry->product->diagnostics = *rest ? g_strdup(rest) : NULL;
    return TAKE(outcome);
}

/* A prelude that warns is left alone, since its warnings would be lost to the jobs that use it. */
static void precompile(struct attempt attempt, const char *prelude, struct loan *loan)
{
    g_autoptr(Witness) witness = attempt.witness = witness_new(attempt.context);
    g_autofree char *source = g_strconcat(prelude, "\nstatic_assert(true, \"\");\n", NULL);
    g_autofree char *directory = g_path_get_dirname(attempt.input.name);
    g_autofree char *name = strchr(attempt.input.name, '/')
                                ? g_build_filename(directory, "compiled-prelude.cu", NULL)
                                : g_strdup("compiled-prelude.cu");
    attempt.input.name = name;
    attempt.input.source = source;
    attempt.input.entry_count = 0;

    g_autofree char *file = g_build_filename(attempt.scratch, "prelude.pch", NULL);
    AUTO_MESSAGE Pb__Outcome *outcome = run_with_header(attempt, "--create-pch=", "creating", file);
    bool usable = outcome && outcome_is_silent(outcome);
    if (usable)
        witness_finish(witness, outcome->entry);
    loan_fill(loan, file, usable && !outcome->entry->uncached_reason ? TAKE(outcome->entry) : NULL);
}

static Pb__Outcome *compile_on_header(struct attempt attempt, const struct loan *loan)
{
    g_autofree char *path = loan_path(loan);
    Pb__Outcome *outcome = run_with_header(attempt, "--use-pch=", "using", path);
    for (size_t i = 0; outcome && i < loan->entry->n_evidence; i++) {
        ProtobufCBinaryData piece = loan->entry->evidence[i];
        MESSAGE_APPEND(outcome->entry, evidence, bytes_copy(piece.data, piece.len));
    }
    return outcome;
}

static Pb__Outcome *compile(struct attempt *attempt, struct scratch *scratch)
{
    g_autofree char *prelude = prelude_of(attempt->input.source);
    struct digest name;
    if (!name_prelude(&attempt->input, prelude, &name))
        return attempt_run(attempt);

    CLEANUP(loan_return) struct loan loan = shelf_borrow(server.shelf, &name, attempt->context);
    attempt->scratch = loan.slot ? scratch_directory(scratch, NULL) : NULL;
    if (attempt->scratch && !loan.entry)
        precompile(*attempt, prelude, &loan);
    Pb__Outcome *outcome =
        attempt->scratch && loan.entry ? compile_on_header(*attempt, &loan) : NULL;
    if (outcome)
        return outcome;
    attempt->scratch = NULL;
    outcome = attempt_run(attempt);
    if (attempt->text_size >= HEAVY_PRELUDE_SIZE)
        shelf_reserve(server.shelf, &name);
    return outcome;
}

static Pb__Outcome *compile_minding_clock(struct attempt *attempt, struct scratch *scratch)
{
    AUTO_MESSAGE Pb__Outcome *outcome = server.can_hide_clock ? compile(attempt, scratch) : NULL;
    if (outcome && !outcome_wants_clock(outcome))
        return TAKE(outcome);
    witness_give_up(attempt->witness, "%s __DATE__ or __TIME__",
                    outcome ? "it uses" : "this NVRTC gives no sign of whether it uses");
    attempt->shows_clock = true;
    return attempt_run(attempt);
}

static void witness_toolkit(struct witness *witness)
{
    witness_read(witness, server.toolkit->library);
    for (size_t i = 0; i < server.toolkit->builtins->len; i++)
        witness_read(witness, server.toolkit->builtins->pdata[i]);
    g_autofree char *now = runtime_of(server.toolkit->library);
    if (!g_str_equal(now, server.runtime))
        witness_give_up(witness, "%s changed after it was loaded", server.toolkit->library);
}

static Pb__Outcome *run_in_server(const Pb__KernelSpec *spec, const Pb__Context *context,
                                  struct scratch *scratch)
{
    if (!server.nvrtc)
        return outcome_of_error(&server.error);
    struct error err;
    g_autoptr(Witness) witness = witness_new(context);
    g_autoptr(GString) source = spec_load_source(spec, context, witness, &err);
    if (!source)
        return outcome_of_error(&err);
    if (strlen(source->str) != source->len) {
        error_set(&err, ERR_INPUT,
                  "the source holds a NUL byte; if it is UTF-16, save it as UTF-8");
        return outcome_of_error(&err);
    }
    witness_toolkit(witness);

    g_autoptr(GPtrArray) options = options_of(spec);
    struct attempt attempt = {
        .nvrtc = server.nvrtc,
        .input = { spec->path ?: "kernel.cu", source->str, options, spec->entries,
                   spec->n_entries },
        .context = context,
        .witness = witness,
    };
    if (records_files(options))
        witness_directory(witness);
    Pb__Outcome *outcome = compile_minding_clock(&attempt, scratch);
    if (outcome->entry)
        witness_finish(witness, outcome->entry);
    return outcome;
}

Pb__Outcome *cuda_run(const Pb__Task *task, const Pb__KernelSpec *spec, struct scratch *scratch)
{
    struct error err;
    g_autoptr(Toolkit) toolkit = toolkit_find(spec->compiler, task->job->context, &err);
    if (!toolkit)
        return outcome_of_error(&err);
    g_autofree char *runtime = runtime_of(toolkit->library);
    if (g_strcmp0(runtime, server.runtime) == 0)
        return run_in_server(spec, task->job->context, scratch);

    Pb__Needs *needs = message_new(&pb__needs__descriptor);
    needs->runtime = TAKE(runtime);
    return outcome_of_needs(needs);
}
