/* Loading results. */
#include <dlfcn.h>

#include "tests/support/jobs.h"

static int start_daemon(void **state)
{
    sandbox_setup(state);
    sandbox_start(*state, NULL);
    return 0;
}

static compiled_job *compile(struct sandbox *box, const char *source, const char *flag)
{
    const compiled_kernel kernel = { .source = source, .flags = (const char *[]){ flag, NULL } };
    compiled_error error;
    compiled_job *job = compiled_compile_kernel(sandbox_client(box), &kernel, &error);
    assert_ok(job, error);
    return sandbox_own(box, job, (GDestroyNotify)compiled_job_free);
}

static int call_value(const compiled_module *module)
{
    compiled_error error;
    assert_non_null(module);
    int (*value)(void) = compiled_module_symbol(module, "value", &error);
    assert_ok(value, error);
    return value();
}

static void one_object_is_mapped_once_until_its_last_module_goes(void **state)
{
    compiled_job *job = compile(*state, "int value(void) { static int n; return ++n; }", NULL);
    int descriptors = process_count_descriptors(getpid());
    compiled_module *first = compiled_load(job, NULL), *second = compiled_load(job, NULL);
    assert_true(process_count_descriptors(getpid()) <= descriptors);
    assert_int_equal(call_value(first), 1);
    compiled_module_free(first);
    assert_int_equal(call_value(second), 2);
    compiled_module_free(second);
    assert_job_gives(job, 1);
}

/* The loader keeps such an object, under the path of a descriptor whose number is used again. */
static void an_object_that_cannot_unload_is_not_taken_for_the_next(void **state)
{
    assert_job_gives(compile(*state, "int value(void) { return 1; }", "-Wl,-z,nodelete"), 1);
    assert_job_gives(compile(*state, "int value(void) { return 2; }", "-Wl,-z,nodelete"), 2);
}

static void what_is_missing_is_named(void **state)
{
    compiled_error error;
    assert_null(compiled_load(
        compile(*state, "int gone(void); int f(void) { return gone(); }", NULL), &error));
    assert_contains(error.message, "module: undefined symbol: gone");
    assert_null(compiled_load(compile(*state, "int x;", "-c"), &error));
    assert_contains(error.message, "cannot load the module");

    AUTO_MODULE compiled_module *module = compiled_load(compile(*state, "int x;", NULL), NULL);
    assert_null(compiled_module_symbol(module, "y", &error));
    assert_int_equal(error.code, COMPILED_ERROR_NOT_FOUND);
    assert_contains(error.message, "'y'");
}

static void a_shared_module_shows_a_job_only_its_own_entries(void **state)
{
    compiled_job *job = compile(*state, "int mine(void) { return 1; } int others;", NULL);
    Pb__Symbol symbol = PB__SYMBOL__INIT;
    symbol.entry = "value";
    symbol.name = "mine";
    Pb__Product product = *client_product(job);
    product.symbols = (Pb__Symbol *[]){ &symbol };
    product.n_symbols = 1;

    AUTO_MODULE compiled_module *module = client_load_product(&product, NULL);
    assert_int_equal(call_value(module), 1);
    assert_null(compiled_module_symbol(module, "others", NULL));
}

static void openmp_stays_loaded_after_its_module(void **state)
{
    static const char source[] = "int value(void) { return 1; }\n"
                                 "void spread(void) {\n"
                                 "#pragma omp parallel\n"
                                 "    __asm__ volatile(\"\");\n"
                                 "}";
    assert_job_gives(compile(*state, source, "-fopenmp"), 1);
    void *library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD);
    assert_non_null(library);
    dlclose(library);
}

static void a_debug_directory_gets_the_file(void **state)
{
    struct sandbox *box = *state;
    compiled_job *job = compile(box, "int value(void) { return 3; }", NULL);
    setenv("COMPILED_DEBUG_DIR", sandbox_path(box, "debug"), 1);
    AUTO_MODULE compiled_module *module = compiled_load(job, NULL);
    unsetenv("COMPILED_DEBUG_DIR");

    Dl_info info;
    assert_true(dladdr(compiled_module_symbol(module, "value", NULL), &info));
    assert_contains(info.dli_fname, sandbox_path(box, "debug/"));
    assert_return_code(access(info.dli_fname, R_OK), errno);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_object_is_mapped_once_until_its_last_module_goes),
        cmocka_unit_test(an_object_that_cannot_unload_is_not_taken_for_the_next),
        cmocka_unit_test(what_is_missing_is_named),
        cmocka_unit_test(a_shared_module_shows_a_job_only_its_own_entries),
        cmocka_unit_test(openmp_stays_loaded_after_its_module),
        cmocka_unit_test(a_debug_directory_gets_the_file),
    };
    return cmocka_run_group_tests(tests, start_daemon, sandbox_teardown);
}
