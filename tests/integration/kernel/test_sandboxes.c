/* On a system that allows no seccomp listener, builds are watched with ptrace or go uncached. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/kernels.h"

/* For the rest of this program and for the daemons that it starts, as a container's profile would.
 */
static void forbid(struct sandbox *box, int system_call)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { G_N_ELEMENTS(rules), rules };
    sandbox_stop(box);
    assert_return_code(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), errno);
    assert_return_code(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), errno);
    sandbox_start(box, NULL);
}

/* A process can have one listener, and on some systems an ancestor has taken it. */
static void the_units_allow_both_ways_of_watching(void **state)
{
    struct sandbox *box = *state;
    for (const char *const *unit = WORDS("systemd/compiled.service", "systemd/compiled@.service");
         *unit; unit++) {
        const struct finished_program *filter =
            sandbox_run(box, "grep", "^SystemCallFilter=[^~]", *unit, NULL);
        assert_contains(filter->out, " seccomp");
        assert_contains(filter->out, " ptrace");
    }
}

static void ptrace_sees_as_much(void **state)
{
    struct sandbox *box = *state;
    forbid(box, SYS_pidfd_open);
    compiled_kernel kernel = {
        .source = "#include <v.h>\nint value(void) { return V + W; }\n",
        .compiler = sandbox_script(box, "wrapper", "sleep 0.01 & wait; gcc -DW=$(cat w) \"$@\""),
        .flags = WORDS("-Ifirst", "-Isecond"),
    };
    sandbox_write(box, "w", "10");
    sandbox_write(box, "second/v.h", "#define V 1\n");
    assert_miss(box, kernel, 11);
    sandbox_write(box, "first/v.h", "#define V 2\n");
    assert_miss(box, kernel, 12);
    sandbox_write(box, "w", "20");
    assert_miss(box, kernel, 22);
    setenv("RANK", "1", true);
    assert_hit(box, kernel, 22);
}

static void what_cannot_be_watched_is_built_uncached(void **state)
{
    struct sandbox *box = *state;
    forbid(box, SYS_seccomp);
    for (int i = 0; i < 2; i++) {
        compiled_job *job =
            kernel_compile(box, (compiled_kernel){ .source = "int value(void) { return 1; }" });
        assert_int_equal(kernel_value(job), 1);
        assert_contains(compiled_job_uncached_reason(job), "seccomp");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(the_units_allow_both_ways_of_watching),
        gcc_test(ptrace_sees_as_much),
        gcc_test(what_cannot_be_watched_is_built_uncached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
