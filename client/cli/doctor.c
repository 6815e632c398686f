/* compilectl doctor: tries everything that a job depends on, in the way that a job would. */
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "client/cli/cli.h"
#include "client/cli/table.h"
#include "client/run/program.h"
#include "shared/memory.h"
#include "shared/paths.h"
#include "shared/units.h"

#define LITTLE_ROOM ((uint64_t)256 << 20)

/* A note is about something that only some jobs need. */
enum verdict {
    FINE,
    NOTE,
    PROBLEM
};

struct examination {
    struct cli *cli;
    json_t *findings;
    int problems;
};

PRINTF_LIKE(4)
static void conclude(struct examination *exam, const char *check, enum verdict verdict,
                     const char *format, ...)
{
    static const char *const names[] = { [FINE] = "ok", [NOTE] = "note", [PROBLEM] = "problem" };
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *detail = g_utf8_make_valid(g_strchomp(g_strdelimit(text, "\t\n", ' ')), -1);
    json_array_append_new(exam->findings, json_pack("{ss ss ss}", "check", check, "status",
                                                    names[verdict], "detail", detail));
    exam->problems += verdict == PROBLEM;
}

static void check_socket(struct examination *exam)
{
    AUTO_FREE char *usual = path_default_socket();
    const char *chosen = exam->cli->connection.socket ?: getenv("COMPILED_SOCKET");
    const char *socket = chosen && *chosen ? chosen : usual;
    AUTO_FREE char *directory = socket ? path_directory(socket) : NULL;
    struct error err;
    if (allocated(directory, &err) &&
        (access(directory, F_OK) < 0 || path_check_private(directory, &err)))
        conclude(exam, "socket", FINE, "%s", socket);
    else
        conclude(exam, "socket", PROBLEM, "%s", err.message);
}

static bool runs_replaced_program(int pid)
{
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", pid);
    struct stat program;
    return stat(link, &program) == 0 && program.st_nlink == 0;
}

/* A daemon that refuses its settings says why as it fails to start. */
static json_t *check_daemon(struct examination *exam, struct error *err)
{
    compiled_client *client = cli_client(exam->cli, err);
    json_t *status = client && compiled_ping(client, public_error(err))
                         ? cli_report(exam->cli, PB__COMMAND__STATUS, NULL, err)
                         : NULL;
    if (status && runs_replaced_program((int)cli_number(status, "pid")))
        conclude(
            exam, "daemon", NOTE,
            "version %s has been upgraded or removed since it started; run `compilectl shutdown`",
            cli_string(status, "version"));
    else if (status)
        conclude(exam, "daemon", FINE, "version %s, pid %.0f, and a worker answers",
                 cli_string(status, "version"), cli_number(status, "pid"));
    else
        conclude(exam, "daemon", PROBLEM, "%s", err->message);
    return status;
}

static void check_cache_directory(struct examination *exam, const char *directory)
{
    struct error err;
    struct statvfs disk;
    if (statvfs(directory, &disk) < 0) {
        conclude(exam, "cache", errno == ENOENT ? NOTE : PROBLEM, "%s: %s", directory,
                 g_strerror(errno));
    } else if (!path_check_private(directory, &err)) {
        conclude(exam, "cache", PROBLEM, "%s", err.message);
    } else {
        uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
        conclude(exam, "cache", room < LITTLE_ROOM ? NOTE : FINE, "%s, on a disk with %s free",
                 directory, format_size(room).text);
    }
}

static void check_cache(struct examination *exam, const json_t *status)
{
    const json_t *cache = json_object_get(status, "cache");
    const json_t *counters = json_object_get(status, "counters");
    if (json_object_get(cache, "error"))
        conclude(exam, "cache", PROBLEM, "%s", cli_string(cache, "error"));
    else
        check_cache_directory(exam, cli_string(cache, "directory"));
    if (cli_number(counters, "damaged") + cli_number(counters, "failed_stores") > 0)
        conclude(exam, "cache", NOTE, "damaged entries: %.0f, failed stores: %.0f; see the log",
                 cli_number(counters, "damaged"), cli_number(counters, "failed_stores"));
}

static void check_cache_without_daemon(struct examination *exam)
{
    struct error err;
    const char *chosen = getenv("COMPILED_CACHE_DIR");
    AUTO_FREE char *directory = chosen && *chosen ? g_strdup(chosen) : path_default_cache(&err);
    if (directory)
        check_cache_directory(exam, directory);
    else
        conclude(exam, "cache", PROBLEM, "%s", err.message);
}

static const struct trial {
    const char *check;
    enum verdict if_failed;
    compiled_kernel kernel;
} trials[] = {
    { "C",
      PROBLEM,
      { .language = COMPILED_C,
        .compiler = "cc",
        .source = "#include <stdlib.h>\nint answer(void) { return abs(-42); }\n" } },
    { "C++",
      NOTE,
      { .language = COMPILED_CXX,
        .compiler = "c++",
        .source = "#include <cstdlib>\nextern \"C\" int answer() { return std::abs(-42); }\n" } },
    { "CUDA",
      NOTE,
      { .language = COMPILED_CUDA,
        .architecture = "sm_80",
        .source = "__global__ void answer(int *out) { *out = 42; }\n" } },
};

static bool runs_correctly(compiled_job *job, struct error *err)
{
    AUTO_MODULE compiled_module *module = compiled_load(job, public_error(err));
    int (*answer)(void) =
        module ? (int (*)(void))compiled_module_symbol(module, "answer", public_error(err)) : NULL;
    return answer && (answer() == 42 || error_set(err, ERR_SYSTEM, "its code gives wrong results"));
}

static void check_compiler(struct examination *exam, const struct trial *trial)
{
    struct error err;
    compiled_kernel kernel = trial->kernel;
    g_autofree char *label = g_strconcat("doctor's ", trial->check, NULL);
    kernel.label = label;
    AUTO_JOB compiled_job *job =
        compiled_compile_kernel(exam->cli->client, &kernel, public_error(&err));
    g_autofree char *program = kernel.compiler ? g_find_program_in_path(kernel.compiler) : NULL;

    if (!job || (kernel.compiler && !runs_correctly(job, &err)))
        conclude(exam, trial->check, trial->if_failed, "%s", err.message);
    else if (compiled_job_uncached_reason(job))
        conclude(exam, trial->check, NOTE, "it compiles, but is not cached: %s",
                 compiled_job_uncached_reason(job));
    else if (program)
        conclude(exam, trial->check, FINE, "%s builds a kernel that loads and runs", program);
    else
        conclude(exam, trial->check, FINE, "NVRTC builds a kernel for %s", kernel.architecture);
}

/* It needs all that a graph can: SLEEF and a routine to link, and OpenMP to run. */
static bool graph_runs(compiled_client *client, compiled_error *error)
{
    static const char text[] = "def forward(self, x: \"f32[8, 8]\"):\n"
                               "    y = torch.ops.aten.cos.default(x)\n"
                               "    z = torch.ops.aten.mm.default(y, y)\n"
                               "    return (z,)\n";
    AUTO_JOB compiled_job *job =
        compiled_submit_graph(client, text, strlen(text), "doctor's graph", error);
    AUTO_RUNNABLE compiled_program *program = job ? compiled_program_from_job(job, error) : NULL;
    float x[8 * 8] = { 0 };
    DLTensor tensor = { x, { kDLCPU, 0 }, 2, { kDLFloat, 32, 1 }, .shape = (int64_t[]){ 8, 8 } };
    compiled_value input = { COMPILED_TENSOR, .tensor = tensor }, output;
    if (!program || !compiled_run(program, NULL, &input, 1, &output, 1, error))
        return false;
    compiled_value_release(&output);
    return true;
}

static void check_graph(struct examination *exam)
{
    struct error err;
    if (graph_runs(exam->cli->client, public_error(&err)))
        conclude(exam, "graphs", FINE, "a graph with a matrix product compiles and runs");
    else
        conclude(exam, "graphs", NOTE, "%s", err.message);
}

/* The trials may all be local hits, and only a miss goes to Redis. */
static void check_remote(struct examination *exam)
{
    g_autofree char *source =
        g_strdup_printf("long long now = %" G_GINT64_FORMAT ";\n", g_get_real_time());
    compiled_kernel novel = { .source = source, .label = "doctor's Redis" };
    compiled_job_free(compiled_compile_kernel(exam->cli->client, &novel, NULL));

    AUTO_JSON json_t *status = cli_report(exam->cli, PB__COMMAND__STATUS, NULL, NULL);
    const json_t *remote = json_object_get(status, "remote");
    bool down = json_object_get(remote, "error");
    if (remote)
        conclude(exam, "Redis", down ? PROBLEM : FINE, "%s: %s", cli_string(remote, "url"),
                 down ? cli_string(remote, "error") : "it answers");
    if (remote && cli_number(json_object_get(status, "counters"), "remote_rejected") > 0)
        conclude(exam, "Redis", NOTE, "entries were rejected: has every host the same key?");
}

static void print_findings(const json_t *findings)
{
    struct table *table = table_new(NULL);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        table_row(table, "%s\t%s\t%s", cli_string(finding, "status"), cli_string(finding, "check"),
                  cli_string(finding, "detail"));
    }
    table_print(table);
}

static bool run_doctor(struct cli *cli, struct error *err)
{
    AUTO_JSON json_t *findings = json_array();
    struct examination exam = { .cli = cli, .findings = findings };
    check_socket(&exam);
    AUTO_JSON json_t *status = check_daemon(&exam, err);
    if (status) {
        check_cache(&exam, status);
        for (size_t i = 0; i < COUNT_OF(trials); i++)
            check_compiler(&exam, &trials[i]);
        check_graph(&exam);
        if (json_object_get(status, "remote"))
            check_remote(&exam);
    } else {
        check_cache_without_daemon(&exam);
    }

    AUTO_JSON json_t *report = json_pack("{sO si}", "checks", findings, "problems", exam.problems);
    if (cli->json)
        cli_print_json(report);
    else
        print_findings(findings);
    return exam.problems == 0 || error_set(err, status ? ERR_INPUT : ERR_UNAVAILABLE, "%s", "");
}

const struct cli_command doctor_command = {
    .name = "doctor",
    .summary = "check the socket, the daemon, the cache and the compilers",
    .details = "Builds a small kernel in each language, and a graph, with your environment. It "
               "fails\nif it finds a problem. A note is about something that only some jobs need.",
    .run = run_doctor,
};
