/* Kernels that define `int value(void)`, built through the daemon and directly. */
#pragma once

#include "daemon/kernel/common/words.h"
#include "tests/support/support.h"

/* A test that runs in its sandbox's directory, with a daemon, once for gcc and once for clang. */
#define compiler_test(test)                                      \
    { #test " (gcc)", test, use_gcc, leave_compilers, NULL },    \
    {                                                            \
#test " (clang)", test, use_clang, leave_compilers, NULL \
    }
#define gcc_test(test) cmocka_unit_test_setup_teardown(test, use_gcc, leave_compilers)
#define clang_test(test) cmocka_unit_test_setup_teardown(test, use_clang, leave_compilers)
int use_gcc(void **state);
int use_clang(void **state);
int leave_compilers(void **state);

/* The test's compiler, which is also that of any kernel that names none. */
const char *compiler_for(compiled_language language);

/* The jobs belong to the sandbox. `kernel_finish` fails the test if the job fails. */
compiled_job *kernel_submit(struct sandbox *box, compiled_kernel kernel);
compiled_job *kernel_finish(compiled_job *job);
compiled_job *kernel_compile(struct sandbox *box, compiled_kernel kernel);

/* Empty if there are none. */
const char *kernel_diagnostics(const compiled_job *job);

/* Loads the job's module anew, and calls value(). */
int kernel_value(compiled_job *job);

/* Builds a kernel's file with the compiler alone. Sets `*value` if that succeeds. */
const struct finished_program *kernel_build_directly(struct sandbox *box, compiled_kernel kernel,
                                                     int *value);

#define assert_kernel(box, kernel, source, value)                  \
    do {                                                           \
        compiled_job *checked = kernel_compile(box, kernel);       \
        assert_int_equal(kernel_value(checked), value);            \
        if (compiled_job_uncached_reason(checked))                 \
            fail_msg("%s", compiled_job_uncached_reason(checked)); \
        assert_string_equal(compiled_job_source(checked), source); \
    } while (0)

#define assert_hit(box, kernel, value) assert_kernel(box, kernel, "cache", value)

/* A miss that is then cached. */
#define assert_miss(box, kernel, value)                \
    do {                                               \
        assert_kernel(box, kernel, "compiled", value); \
        assert_hit(box, kernel, value);                \
    } while (0)
