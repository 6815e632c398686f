/* compilectl submit: compiles files side by side, and reports on them in the order given. */
#include <stdio.h>
#include <string.h>

#include "client/cli/account.h"
#include "client/cli/graph_input.h"
#include "client/cli/progress.h"
#include "client/cli/table.h"
#include "client/model/save.h"
#include "shared/io.h"
#include "shared/memory.h"

enum {
    /* Bounds the memory that unreported results take, while keeping any pool busy. */
    MAX_AHEAD = 512,
};

struct file_type {
    const char *ending;
    bool is_graph;
    compiled_language language;
};

static const struct file_type file_types[] = {
    { ".c", .language = COMPILED_C },     { ".cc", .language = COMPILED_CXX },
    { ".cpp", .language = COMPILED_CXX }, { ".cxx", .language = COMPILED_CXX },
    { ".cu", .language = COMPILED_CUDA }, { ".txt", .is_graph = true },
    { ".log", .is_graph = true },         { ".py", .is_graph = true },
    { ".json", .is_graph = true },        { ".pt2", .is_graph = true },
};

struct file {
    const char *path;
    const struct file_type *type;
    char *output;          /* null if the result only goes to the cache */
    compiled_job *job;     /* null if it could not be submitted */
    struct error *refusal; /* and then why */
    compiled_model *model; /* of a graph */
    struct build build;    /* which owns a graph's job */
    bool finished;
};

struct submission {
    struct cli *cli;
    struct file *files;
    size_t count, submitted, finished, reported, failed;
    int path_width;
    enum error_code outcome;
    struct progress progress;
};

static const struct file_type *type_of(const char *path, struct error *err)
{
    /* To a compiler, case matters: .C is C++. */
    g_autofree char *lowered = g_ascii_strdown(path, -1);
    for (size_t i = 0; i < COUNT_OF(file_types); i++) {
        if (g_str_has_suffix(file_types[i].is_graph ? lowered : path, file_types[i].ending))
            return &file_types[i];
    }
    error_set(err, ERR_USAGE,
              "%s: the ending must be .c, .cc, .cpp or .cu, or for a graph .txt, .log, .py, .json "
              "or .pt2",
              path);
    return NULL;
}

static bool names_real_gpu(const struct cli *cli)
{
    g_autofree char *flags = g_strjoinv(" ", cli->flags);
    return strstr(cli_value(cli, "arch") ?: flags, "sm_");
}

static const char *output_ending(const struct cli *cli, const struct file_type *type)
{
    if (type->is_graph)
        return ".artifact";
    if (type->language == COMPILED_CUDA)
        return names_real_gpu(cli) ? ".cubin" : ".ptx";
    return g_strv_contains((const char *const *)cli->flags, "-c") ? ".o" : ".so";
}

static char *output_in(const char *directory, const struct cli *cli, const struct file *file)
{
    g_autofree char *stem = g_path_get_basename(file->path);
    stem[strlen(stem) - strlen(file->type->ending)] = '\0';
    g_autofree char *name = g_strconcat(stem, output_ending(cli, file->type), NULL);
    return g_build_filename(directory, name, NULL);
}

static bool choose_outputs(struct submission *submission, const char *target, struct error *err)
{
    bool is_directory = submission->count > 1 || g_str_has_suffix(target, "/") ||
                        g_file_test(target, G_FILE_TEST_IS_DIR);
    g_autoptr(GHashTable) sources = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < submission->count; i++) {
        struct file *file = &submission->files[i];
        file->output = is_directory ? output_in(target, submission->cli, file) : g_strdup(target);
        const char *rival = g_hash_table_lookup(sources, file->output);
        if (rival && strcmp(rival, file->path) != 0)
            return error_set(err, ERR_USAGE, "%s and %s would both be written to %s", rival,
                             file->path, file->output);
        if (!cli_check_output(file->output, (const char *[]){ file->path, NULL }, err))
            return false;
        g_hash_table_insert(sources, file->output, (void *)file->path);
    }
    return !is_directory || g_mkdir_with_parents(target, 0777) == 0 ||
           error_set_errno(err, "cannot create the directory %s", target);
}

/* Only a warning, since a script may give the same options whatever its files are. */
static void warn_of_idle_options(const struct submission *submission)
{
    bool graphs = false, kernels = false, cuda = false;
    for (size_t i = 0; i < submission->count; i++) {
        const struct file_type *type = submission->files[i].type;
        graphs |= type->is_graph;
        kernels |= !type->is_graph;
        cuda |= type->language == COMPILED_CUDA;
    }
    const struct cli *cli = submission->cli;
    if (!graphs && cli_any_graph_option(cli))
        fprintf(stderr, "compilectl: --%s applies only to graphs\n", cli_any_graph_option(cli));
    if (!kernels && (cli_flag(cli, "compiler") || cli->flags[0]))
        fputs("compilectl: --compiler and flags do not apply to graphs\n", stderr);
    if (!cuda && cli_flag(cli, "arch"))
        fputs("compilectl: --arch applies only to CUDA\n", stderr);
}

static bool plan(struct submission *submission, struct error *err)
{
    for (size_t i = 0; i < submission->count; i++) {
        struct file *file = &submission->files[i];
        file->path = submission->cli->arguments[i];
        file->type = type_of(file->path, err);
        if (!file->type)
            return false;
        submission->path_width = MAX(submission->path_width, (int)strlen(file->path));
    }
    warn_of_idle_options(submission);
    const char *target = cli_value(submission->cli, "output");
    return !target || choose_outputs(submission, target, err);
}

static compiled_job *submit_graph(struct cli *cli, struct file *file, struct error *err)
{
    if (!(file->build.model = file->model = cli_read_model(file->path, err)))
        return NULL;
    file->build.allows_callbacks = !file->output || cli_flag(cli, "allow-callbacks");
    if (cli_start_build(cli, &file->build, file->path, err))
        return file->build.jobs[0];
    build_clear(&file->build);
    return NULL;
}

static compiled_job *submit_kernel(struct cli *cli, const struct file *file, struct error *err)
{
    compiled_kernel kernel = {
        .language = file->type->language,
        .path = file->path,
        .compiler = cli_value(cli, "compiler"),
        .flags = (const char *const *)cli->flags,
        .architecture = file->type->language == COMPILED_CUDA ? cli_value(cli, "arch") : NULL,
    };
    return compiled_submit_kernel(cli->client, &kernel, public_error(err));
}

static void note_finished(struct submission *submission, struct file *file)
{
    file->finished = true;
    submission->finished++;
}

static void submit_next(struct submission *submission)
{
    struct file *file = &submission->files[submission->submitted++];
    struct error err;
    file->job = (file->type->is_graph ? submit_graph(submission->cli, file, &err)
                                      : submit_kernel(submission->cli, file, &err));
    if (file->job) {
        compiled_job_set_data(file->job, file);
    } else {
        file->refusal = g_memdup2(&err, sizeof err);
        note_finished(submission, file);
    }
}

static bool collect_graph(const struct file *file, json_t **hashes, struct error *err)
{
    AUTO_ARTIFACT struct artifact *artifact = build_best_artifact(&file->build, err);
    if (!artifact)
        return false;
    *hashes = account_hashes(artifact);
    if (!file->output)
        return true;
    struct error warning;
    if (!file->build.allows_callbacks && !artifact_needs_no_callback(artifact, &warning))
        fprintf(stderr, "compilectl: %s: %s\n", file->path, warning.message);
    return build_save(&file->build, file->output, err);
}

static bool write_module(const struct file *file, struct error *err)
{
    size_t size;
    const char *bytes = compiled_job_output(file->job, &size);
    /* PTX is text, and its closing NUL is only for loading it from memory. */
    if (file->type->language == COMPILED_CUDA && size > 0 && strnlen(bytes, size) == size - 1)
        size--;
    return io_replace_file(file->output, bytes, size, 0666, err);
}

static bool collect(const struct file *file, json_t **hashes, struct error *err)
{
    if (!file->job) {
        *err = *file->refusal;
        return false;
    }
    if (!cli_wait(file->job, err))
        return false;
    if (file->type->is_graph)
        return collect_graph(file, hashes, err);
    return !file->output || write_module(file, err);
}

/* File names and compilers' messages need not be UTF-8, as JSON must. */
static void set_text(json_t *object, const char *key, const char *text)
{
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;
    if (valid)
        json_object_set_new(object, key, json_string(valid));
}

static void print_json_line(const struct file *file, json_t *hashes, const struct error *failure)
{
    AUTO_JSON json_t *line =
        json_pack("{sn ss sn sn}", "file", "status", failure ? "error" : "ok", "key", "source");
    set_text(line, "file", file->path);
    set_text(line, failure ? "error" : "output", failure ? failure->message : file->output);
    if (file->job) {
        set_text(line, "key", compiled_job_key(file->job));
        set_text(line, "source", compiled_job_source(file->job));
        set_text(line, "diagnostics", compiled_job_diagnostics(file->job));
        set_text(line, "uncached_reason", compiled_job_uncached_reason(file->job));
    }
    json_object_update(line, hashes);
    cli_print_json(line);
}

static void print_text_line(const struct submission *submission, const struct file *file)
{
    const char *key = compiled_job_key(file->job);
    const char *uncached = compiled_job_uncached_reason(file->job);
    printf("%-*s  %-8s  %.*s", submission->path_width, file->path, compiled_job_source(file->job),
           SHORT_KEY_LENGTH, key ? key : "");
    if (file->output)
        printf("  -> %s", file->output);
    if (uncached)
        printf("  (not cached: %s)", uncached);
    putchar('\n');
}

static void report_next(struct submission *submission)
{
    struct file *file = &submission->files[submission->reported++];
    struct error err;
    progress_erase(&submission->progress);
    AUTO_JSON json_t *hashes = NULL;
    bool succeeded = collect(file, &hashes, &err);
    if (!succeeded) {
        bool names_file = g_str_has_prefix(err.message, file->path);
        fprintf(stderr, "compilectl: %s%s%s\n", names_file ? "" : file->path,
                names_file ? "" : ": ", err.message);
        submission->failed++;
        if (submission->outcome != ERR_UNAVAILABLE)
            submission->outcome = err.code == ERR_UNAVAILABLE ? ERR_UNAVAILABLE : ERR_INPUT;
    }
    if (submission->cli->json)
        print_json_line(file, hashes, succeeded ? NULL : &err);
    else if (succeeded)
        print_text_line(submission, file);
    if (!file->type->is_graph)
        compiled_job_free(file->job);
    build_clear(&file->build);
    compiled_model_free(file->model);
}

static void compile_all(struct submission *submission)
{
    while (submission->reported < submission->count) {
        if (submission->submitted < MIN(submission->count, submission->reported + MAX_AHEAD)) {
            submit_next(submission);
        } else if (submission->files[submission->reported].finished) {
            report_next(submission);
        } else {
            fflush(stdout);
            progress_draw(&submission->progress, submission->finished, submission->failed);
            compiled_job *job = compiled_next_finished(submission->cli->client, COMPILED_FOREVER);
            if (compiled_job_data(job)) /* else it is for a graph's further target */
                note_finished(submission, compiled_job_data(job));
        }
    }
}

static void clear_submission(struct submission *submission)
{
    for (size_t i = 0; i < submission->count; i++) {
        g_free(submission->files[i].output);
        g_free(submission->files[i].refusal);
    }
    g_free(submission->files);
}

static bool run_submit(struct cli *cli, struct error *err)
{
    size_t count = (size_t)cli->argument_count;
    CLEANUP(clear_submission)
    struct submission submission = { .cli = cli,
                                     .files = g_new0(struct file, count),
                                     .count = count,
                                     .progress = progress_start(count) };
    if (!plan(&submission, err) || !cli_client(cli, err))
        return false;
    compile_all(&submission);
    if (submission.failed == 0)
        return true;
    return count == 1 ? error_set(err, submission.outcome, "%s", "")
                      : error_set(err, submission.outcome, "%zu of %zu files failed",
                                  submission.failed, count);
}

static const struct cli_option submit_options[] = {
    { "output", 'o', "PATH", "write the result here; a directory for several files" },
    { "compiler", 0, "PROGRAM", "use this compiler, not cc or c++" },
    { "arch", 0, "NAME", "for CUDA: sm_90 gives a cubin, compute_90 PTX" },
    { "allow-callbacks", 0, NULL, "write a graph's artifact though its host must run some ops" },
    { 0 },
};

const struct cli_command submit_command = {
    .name = "submit",
    .usage = "FILE... [-o PATH] [--json] [--compiler PROGRAM] [-- FLAGS...]",
    .summary = "compile C, C++ and CUDA files, graphs and models",
    .details =
        "The ending gives the kind: .c, .cc, .cpp, .cu; for a graph .txt, .log, .py, .json;\n"
        "and .pt2 for a model from torch.export.save, whose artifact holds its weights.\n"
        "C and C++ become a shared object, or an object if FLAGS hold -c; a graph becomes\n"
        "an artifact for `run` or the library. Without -o the result only enters the cache.\n"
        "Each file gets a line that says where its result came from: compiled, cache, joined\n"
        "(an identical job was running) or remote.\n\n"
        "Example: compilectl submit saxpy.c -o saxpy.so -- -O3 -march=native",
    .options = { submit_options, graph_options, target_options },
    .min_arguments = 1,
    .max_arguments = CLI_ANY_NUMBER,
    .takes_flags = true,
    .run = run_submit,
};
