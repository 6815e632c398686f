#include "tests/support/kernels.h"

#include <dlfcn.h>
#include <fcntl.h>

#include "daemon/cache/memo.h"

/* Passed from each test's cache to the next, or reading the compilers would take most of a test. */
static char memo_header[MEMO_HEADER_SIZE], large_file_digests[MEMO_CLASS_SIZE];

#define DIGESTS_OFFSET ((off_t)(MEMO_HEADER_SIZE + MEMO_LARGE_FILE * MEMO_CLASS_SIZE))

static int open_memo(struct sandbox *box)
{
    g_mkdir_with_parents(box->cache, 0700);
    return open(sandbox_printf(box, "%s/" MEMO_FILE_NAME, box->cache), O_RDWR | O_CREAT | O_CLOEXEC,
                0600);
}

int leave_compilers(void **state)
{
    AUTO_CLOSE int memo = open_memo(*state);
    bool failed = pread(memo, memo_header, sizeof memo_header, 0) < 0 ||
                  pread(memo, large_file_digests, sizeof large_file_digests, DIGESTS_OFFSET) < 0;
    return sandbox_teardown(state) || failed;
}

static int use_compilers(void **state, const char *c, const char *cxx)
{
    sandbox_setup(state);
    struct sandbox *box = *state;
    setenv("CC", c, true);
    setenv("CXX", cxx, true);
    AUTO_CLOSE int memo = open_memo(box);
    if (*memo_header &&
        (pwrite(memo, memo_header, sizeof memo_header, 0) < 0 ||
         pwrite(memo, large_file_digests, sizeof large_file_digests, DIGESTS_OFFSET) < 0))
        return -1;
    sandbox_start(box, "--workers", "2", NULL);
    return chdir(box->directory);
}

int use_gcc(void **state)
{
    return use_compilers(state, "gcc", "g++");
}

int use_clang(void **state)
{
    return use_compilers(state, "clang", "clang++");
}

const char *compiler_for(compiled_language language)
{
    const char *name = getenv(language == COMPILED_C ? "CC" : "CXX");
    g_autofree char *path = g_find_program_in_path(name);
    if (!path)
        skip();
    return name;
}

compiled_job *kernel_submit(struct sandbox *box, compiled_kernel kernel)
{
    compiled_error error;
    kernel.compiler = kernel.compiler ? kernel.compiler : compiler_for(kernel.language);
    compiled_job *job = compiled_submit_kernel(sandbox_client(box), &kernel, &error);
    assert_ok(job, error);
    return sandbox_own(box, job, (GDestroyNotify)compiled_job_free);
}

compiled_job *kernel_finish(compiled_job *job)
{
    compiled_error error;
    if (!compiled_job_wait(job, PATIENCE_MS, &error))
        fail_msg("%s\n%s", error.message, kernel_diagnostics(job));
    return job;
}

compiled_job *kernel_compile(struct sandbox *box, compiled_kernel kernel)
{
    return kernel_finish(kernel_submit(box, kernel));
}

const char *kernel_diagnostics(const compiled_job *job)
{
    const char *text = compiled_job_diagnostics(job);
    return text ? text : "";
}

static int call(void *symbol)
{
    return symbol ? ((int (*)(void))symbol)() : -1;
}

int kernel_value(compiled_job *job)
{
    compiled_error error;
    compiled_module *module = compiled_load(job, &error);
    assert_ok(module, error);
    void *symbol = compiled_module_symbol(module, "value", &error);
    assert_ok(symbol, error);
    int value = call(symbol);
    compiled_module_free(module);
    return value;
}

const struct finished_program *kernel_build_directly(struct sandbox *box, compiled_kernel kernel,
                                                     int *value)
{
    /* A new name each time: the loader may keep a module that it was told to close. */
    const char *output = sandbox_printf(box, "%s/direct/%u.so", box->directory, box->owned->len);
    sandbox_write(box, "direct/.keep", "");
    const char *compiler = kernel.compiler ? kernel.compiler : compiler_for(kernel.language);
    g_autofree char *flags = kernel.flags ? g_strjoinv(" ", (char **)kernel.flags) : g_strdup("");
    const char *command =
        sandbox_printf(box, "%s -fPIC -shared %s %s -o %s", compiler, kernel.path, flags, output);
    const struct finished_program *build = sandbox_run(box, "sh", "-c", command, NULL);
    if (build->status == 0) {
        void *module = dlopen(output, RTLD_NOW);
        assert_non_null(module);
        *value = call(dlsym(module, "value"));
        dlclose(module);
    }
    return build;
}
