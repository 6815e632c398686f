/* Results are checked in PTX, which is text. Most tests need NVRTC. */
#include <elf.h>
#include <sys/stat.h>

#include "daemon/kernel/cuda/toolkit.h"
#include "tests/support/support.h"

#define STORE_VALUE "extern \"C\" __global__ void store(int *out) { *out = VALUE; }\n"

static struct sandbox *start_or_skip(void **state)
{
    Pb__Context context = PB__CONTEXT__INIT;
    context.environment = environ;
    context.n_environment = g_strv_length(environ);
    struct toolkit *toolkit = toolkit_find(NULL, &context, NULL);
    if (!toolkit)
        skip();
    toolkit_free(toolkit);

    struct sandbox *box = *state;
    assert_int_equal(chdir(box->directory), 0);
    sandbox_start(box, "--workers", "1", NULL);
    return box;
}

#define COMPILE(box, ...) compile(box, (compiled_kernel){ __VA_ARGS__ })

static compiled_job *compile(struct sandbox *box, compiled_kernel kernel)
{
    kernel.language = COMPILED_CUDA;
    kernel.architecture = kernel.architecture ?: "compute_80";
    compiled_error error;
    compiled_job *job = compiled_compile_kernel(sandbox_client(box), &kernel, &error);
    assert_ok(job, error);
    return sandbox_own(box, job, (GDestroyNotify)compiled_job_free);
}

static void assert_result(compiled_job *job, const char *source, const char *ptx_part)
{
    assert_string_equal(compiled_job_source(job), source);
    assert_contains(compiled_job_output(job, NULL), ptx_part);
}

static void without_nvrtc_the_error_says_what_to_install(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const char *file = sandbox_write(box, "a.cu", STORE_VALUE);
    const struct finished_program *ctl =
        sandbox_ctl(box, "submit", file, "--compiler", box->directory, NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "pip install nvidia-cuda-nvrtc");

    sandbox_write(box, "lib/libnvrtc.so.13", "not a library");
    ctl = sandbox_ctl(box, "submit", file, "--compiler", box->directory, NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "cannot load NVRTC");
}

static void the_architecture_chooses_a_cubin_or_ptx(void **state)
{
    struct sandbox *box = start_or_skip(state);
    const char *source = "#include <cuda_fp16.h>\n#define VALUE 1234\n" STORE_VALUE;
    const Elf64_Ehdr *cubin =
        compiled_job_output(COMPILE(box, .source = source, .architecture = "sm_90"), NULL);
    assert_memory_equal(cubin->e_ident, ELFMAG, SELFMAG);
    assert_int_equal(cubin->e_machine, EM_CUDA);

    long worker = sandbox_status_number(box, "workers.0.pid");
    assert_result(COMPILE(box, .source = source), "compiled", ".target sm_80");
    assert_int_equal(sandbox_status_number(box, "workers.0.pid"), worker);
    assert_result(COMPILE(box, .source = source), "cache", "1234");
    assert_result(COMPILE(box, .source = source, .architecture = "compute_90"), "compiled",
                  ".target sm_90");
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "old: compute_80");
}

static void optix_ir_is_returned(void **state)
{
    struct sandbox *box = start_or_skip(state);
    size_t size = 0;
    const char *ir =
        compiled_job_output(COMPILE(box, .source = STORE_VALUE,
                                    .flags = (const char *[]){ "-DVALUE=1", "--optix-ir", NULL }),
                            &size);
    assert_true(size > 100);
    assert_null(memmem(ir, size, ".target", strlen(".target")));
}

static void a_deleted_directory_serves_text_and_absolute_paths(void **state)
{
    struct sandbox *box = start_or_skip(state);
    const char *source = "#include <cuda_fp16.h>\n#define VALUE 1234\n" STORE_VALUE;
    const char *file = sandbox_write(box, "a.cu", source);
    assert_return_code(mkdir("gone", 0700), errno);
    assert_return_code(chdir("gone"), errno);
    assert_return_code(rmdir("../gone"), errno);
    assert_result(COMPILE(box, .path = file, .entries = (const char *[]){ "store", NULL }),
                  "compiled", "1234");
    assert_result(COMPILE(box, .source = source), "compiled", "1234");
}

static void the_headers_of_separate_wheels_are_found(void **state)
{
    struct sandbox *box = *state;
    static const char *const layouts[][4] = {
        { "cuda_nvrtc/lib/libnvrtc.so.12", "cuda_runtime/include/cuda_fp16.h",
          "cuda_cccl/include/cuda/std/array", "cuda_nvcc/include/crt/mma.h" },
        { "cu13/lib/libnvrtc.so.13", "cu13/include/cuda_fp16.h", "cu13/include/cccl/cuda/std/array",
          "cu13/include/crt/mma.h" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        const char *paths[4];
        for (size_t k = 0; k < 4; k++)
            paths[k] =
                sandbox_write(box, sandbox_printf(box, "wheels%zu/%s", i, layouts[i][k]), "");
        g_autoptr(Toolkit) toolkit = toolkit_of_library(paths[0]);
        for (size_t k = 1; k < 4; k++) {
            bool found = false;
            for (size_t d = 0; d < toolkit->includes->len; d++)
                found |= g_str_has_prefix(paths[k], toolkit->includes->pdata[d]);
            assert_true(found);
        }
    }
}

static void a_missing_header_of_cuda_names_its_wheel(void **state)
{
    struct sandbox *box = start_or_skip(state);
    sandbox_write(box, "a.cu", "#include <cub/absent.cuh>\n");
    const struct finished_program *ctl = sandbox_ctl(box, "submit", "a.cu", NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "nvidia-cuda-cccl");
}

static void a_changed_or_shadowed_header_is_a_miss(void **state)
{
    struct sandbox *box = start_or_skip(state);
    compiled_kernel kernel = {
        .path = sandbox_write(box, "a.cu", "\xef\xbb\xbf#include <value.h>\r\n" STORE_VALUE),
        .flags = (const char *[]){ "-O3", "-Ifirst", "-Isecond", NULL },
    };
    sandbox_write(box, "second/value.h", "#define VALUE 1111\n");
    assert_result(compile(box, kernel), "compiled", "1111");
    sandbox_write(box, "first/unrelated.h", "");
    assert_result(compile(box, kernel), "cache", "1111");
    sandbox_write(box, "second/value.h", "#define VALUE 2222\n");
    assert_result(compile(box, kernel), "compiled", "2222");
    sandbox_write(box, "first/value.h", "#define VALUE 3333\n");
    assert_result(compile(box, kernel), "compiled", "3333");
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "first/value.h");
}

static void the_time_is_never_cached(void **state)
{
    struct sandbox *box = start_or_skip(state);
    const char *source = "#include \"now.h\"\n" STORE_VALUE;
    static const char *const headers[] = {
        "#define VALUE __TIME__[2]\n",
        ("#define JOIN(a, b, c, d, e, f, g, h) a##b##c##d##e##f##g##h\n"
         "#define VALUE JOIN(_, _, T, I, M, E, _, _)[2]\n"),
        "#define QUOTE(x) #x\n#define TEXT(x) QUOTE(x)\n#define VALUE TEXT(__TI\\\nME__)[3]\n",
        "#define VALUE (__DATE__[3] + 26)\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(headers); i++) {
        sandbox_write(box, "now.h", headers[i]);
        compiled_job *job = COMPILE(box, .source = source);
        assert_contains(compiled_job_uncached_reason(job), "it uses __DATE__ or __TIME__");
        assert_result(job, "compiled", ", 58;"); /* a colon */
    }
    sandbox_write(box, "now.h", "// __DATE__\n#define UNUSED __TIME__\n#define VALUE 1\n");
    assert_null(compiled_job_uncached_reason(COMPILE(box, .source = source)));
}

static void errors_and_warnings_name_their_line(void **state)
{
    struct sandbox *box = start_or_skip(state);
    const char *careless = "\n__global__ void f() { int unused; }";
    for (int i = 0; i < 2; i++)
        assert_contains(compiled_job_diagnostics(COMPILE(box, .source = careless, .path = "w.cu")),
                        "w.cu(2): warning");

    sandbox_write(box, "bad.cu", "\n\n#include <vector>\n");
    const struct finished_program *ctl = sandbox_ctl(box, "submit", "bad.cu", NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "bad.cu(3)");
    assert_contains(ctl->err, "device code only");
}

static void entries_instantiate_templates(void **state)
{
    struct sandbox *box = start_or_skip(state);
    compiled_job *job =
        COMPILE(box, .source = "template <int N> __global__ void fill(int *out) { *out = N; }",
                .entries = (const char *[]){ "fill<4321>", NULL });
    assert_result(job, "compiled", "4321");
    assert_contains(compiled_job_output(job, NULL), client_product(job)->symbols[0]->name);
}

static bool holds_a_precompiled_header(struct sandbox *box)
{
    const char *descriptors =
        sandbox_printf(box, "/proc/%ld/fd", sandbox_status_number(box, "workers.0.pid"));
    return *sandbox_run(box, "find", descriptors, "-lname", "*precompiled-header*", "-exec", "test",
                        "-s", "{}", ";", "-print", NULL)
                ->out;
}

static compiled_job *compile_on_heavy_header(struct sandbox *box, int term)
{
    return COMPILE(box, .source = sandbox_printf(
                            box, "// %d\n#include \"heavy.h\"\n#define VALUE base() + %d\n%s", term,
                            term, STORE_VALUE));
}

static void write_heavy_header(struct sandbox *box, int base)
{
    const char *format = "/*%2000000s*/ __device__ inline int base() { return %d; }\n";
    sandbox_write(box, "heavy.h", sandbox_printf(box, format, "", base));
}

static void a_shared_prelude_is_precompiled_and_never_stale(void **state)
{
    struct sandbox *box = start_or_skip(state);
    write_heavy_header(box, 7000);
    assert_result(compile_on_heavy_header(box, 1), "compiled", "7001");
    assert_false(holds_a_precompiled_header(box));
    assert_result(compile_on_heavy_header(box, 2), "compiled", "7002");
    assert_true(holds_a_precompiled_header(box));
    compiled_job *job = compile_on_heavy_header(box, 3);
    assert_result(job, "compiled", "7003");
    assert_null(compiled_job_diagnostics(job));
    assert_result(compile_on_heavy_header(box, 3), "cache", "7003");

    write_heavy_header(box, 8000);
    assert_result(compile_on_heavy_header(box, 3), "compiled", "8003");
    assert_result(compile_on_heavy_header(box, 4), "compiled", "8004");
}

static void the_fork_server_quiesces_and_comes_back(void **state)
{
    struct sandbox *box = start_or_skip(state);
    assert_result(COMPILE(box, .source = "#define VALUE 1001\n" STORE_VALUE), "compiled", "1001");
    assert_exits(sandbox_ctl(box, "quiesce", NULL), 0);
    WAIT_UNTIL(process_count_descendants(box->daemon) <= 1);
    assert_result(COMPILE(box, .source = "#define VALUE 1002\n" STORE_VALUE), "compiled", "1002");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(without_nvrtc_the_error_says_what_to_install),
        sandbox_test(the_architecture_chooses_a_cubin_or_ptx),
        sandbox_test(optix_ir_is_returned),
        sandbox_test(a_deleted_directory_serves_text_and_absolute_paths),
        sandbox_test(the_headers_of_separate_wheels_are_found),
        sandbox_test(a_missing_header_of_cuda_names_its_wheel),
        sandbox_test(a_changed_or_shadowed_header_is_a_miss),
        sandbox_test(the_time_is_never_cached),
        sandbox_test(errors_and_warnings_name_their_line),
        sandbox_test(entries_instantiate_templates),
        sandbox_test(a_shared_prelude_is_precompiled_and_never_stale),
        sandbox_test(the_fork_server_quiesces_and_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
