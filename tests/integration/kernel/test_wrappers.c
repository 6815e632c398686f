/* Whatever a wrapper consults, a hit is what it would give now. */
#include <sys/stat.h>

#include "tests/support/kernels.h"

#define PASS_ON "\nexec gcc -DV=$V \"$@\"\n"
#define CHOOSING_BY(test) "if " test "; then V=2; else V=1; fi" PASS_ON

static compiled_kernel wrapped(struct sandbox *box, const char *shell, const char *body)
{
    const char *path = sandbox_write(box, "tools/wrapper",
                                     sandbox_printf(box, "#!/usr/bin/env %s\n%s", shell, body));
    assert_return_code(chmod(path, 0755), errno);
    return (compiled_kernel){ .source = "int value(void) { return V; }\n", .compiler = path };
}

static void run(struct sandbox *box, const char *commands)
{
    assert_exits(sandbox_run(box, "sh", "-ec", commands, NULL), 0);
}

static void assert_gives(struct sandbox *box, compiled_kernel kernel, int value, const char *body)
{
    int found = kernel_value(kernel_compile(box, kernel));
    if (found != value)
        fail_msg("%d, not %d, from: %s", found, value, body);
}

static void any_test_of_a_file_is_an_input(void **state)
{
    struct sandbox *box = *state;
    static const struct {
        const char *shell, *body, *change;
    } cases[] = {
        { "sh", CHOOSING_BY("[ -s d/a ]"), "echo >d/a" },
        { "sh", CHOOSING_BY("test d/a -nt d/b"), "touch d/a" },
        { "sh", CHOOSING_BY("[ d/a -ef d/b ]"), "ln -f d/a d/b" },
        { "sh", CHOOSING_BY("[ -L d/a ]"), "ln -sf b d/a" },
        { "sh", CHOOSING_BY("[ -h d/c ]"), "ln -s nothing d/c" },
        { "sh", CHOOSING_BY("[ -e d/b -a -u d/a ]"), "chmod u+s d/a" },
        { "sh", CHOOSING_BY("o=-s; [ $o d/a ]"), "echo >d/a" },
        { "sh", CHOOSING_BY("t=test; $t -s d/a"), "echo >d/a" },
        { "sh", CHOOSING_BY("eval '[ -s d/a ]'"), "echo >d/a" },
        { "sh", CHOOSING_BY("sh -c '[ -s d/a ]'"), "echo >d/a" },
        { "sh", CHOOSING_BY("[ \"`[ -s d/a ] && echo y`\" = y ]"), "echo >d/a" },
        { "sh", CHOOSING_BY("env test -s d/a"), "echo >d/a" },
        { "sh", CHOOSING_BY("[ $(stat -c %a d/a) = 604 ]"), "chmod 604 d/a" },
        { "sh", CHOOSING_BY("[ $(ls -t d | head -n 1) = a ]"), "touch d/a" },
        { "sh", CHOOSING_BY("find d/a -mmin -5 | grep -q ."), "touch d/a" },
        { "sh", CHOOSING_BY("[ \"$(echo d/*)\" != 'd/a d/b' ]"), ": >d/c" },
        { "sh", CHOOSING_BY("[ $(basename $(readlink -f d/a)) = b ]"), "ln -sf b d/a" },
        { "bash", CHOOSING_BY("[[ -e d/b && -s d/a ]]"), "echo >d/a" },
        { "bash", "function full { [ -s d/a ]; }\n" CHOOSING_BY("full"), "echo >d/a" },
        { "bash", "function full() { [ -s d/a ]; }\n" CHOOSING_BY("full"), "echo >d/a" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        run(box, "rm -rf d; mkdir d; touch -d '2 days ago' d/a; touch -d '1 day ago' d/b");
        compiled_kernel kernel = wrapped(box, cases[i].shell, cases[i].body);
        assert_gives(box, kernel, 1, cases[i].body);
        run(box, cases[i].change);
        assert_gives(box, kernel, 2, cases[i].body);
    }
}

static void any_way_to_a_variable_is_an_input(void **state)
{
    struct sandbox *box = *state;
    static const char *const cases[][2] = {
        { "sh", "V=$(env | sed -n 's/^KNOB_.=//p')" PASS_ON },
        { "sh", "V=$(env -u OTHER | sed -n 's/^KNOB_.=//p')" PASS_ON },
        { "sh", "V=$(printenv | sed -n 's/^KNOB_.=//p')" PASS_ON },
        { "sh", "V=$(set | sed -n 's/^KNOB_.=//p' | tr -dc 0-9)" PASS_ON },
        { "sh", "V=$(export -p | sed -n 's/.*KNOB_.=//p' | tr -dc 0-9)" PASS_ON },
        { "sh", "V=$(sh -c export | sed -n 's/.*KNOB_.=//p' | tr -dc 0-9)" PASS_ON },
        { "sh", "V=$(echo set | sh | sed -n 's/^KNOB_.=//p' | tr -dc 0-9)" PASS_ON },
        { "sh", "V=$(cat /proc/self/environ | tr '\\0' '\\n' | sed -n 's/^KNOB_.=//p')" PASS_ON },
        { "sh", "n=KNOB_; V=$((${n}A))" PASS_ON },
        { "sh", "n=KNOB_; eval V=\\$${n}A" PASS_ON },
        { "sh", ". ./settings.cache" PASS_ON },
        { "bash", "n=KNOB_; n=${n}A; V=${!n}" PASS_ON },
        { "bash", "n=KNOB_; n=${n}A; V=$((n))" PASS_ON },
        { "bash", "n=KNOB_; declare -n r=${n}A; V=$r" PASS_ON },
        { "bash", "V=$(declare -x | sed -n 's/.*KNOB_.=//p' | tr -dc 0-9)" PASS_ON },
    };
    sandbox_write(box, "settings.cache", "V=$KNOB_A\n");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        compiled_kernel kernel = wrapped(box, cases[i][0], cases[i][1]);
        setenv("KNOB_A", "1", true);
        assert_gives(box, kernel, 1, cases[i][1]);
        setenv("KNOB_A", "2", true);
        assert_gives(box, kernel, 2, cases[i][1]);
    }
}

static void a_function_from_the_environment_is_an_input(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = wrapped(box, "bash", "V=$(expr 1)" PASS_ON);
    assert_miss(box, kernel, 1);
    setenv("BASH_FUNC_expr%%", "() { echo 2; }", true);
    assert_miss(box, kernel, 2);
}

static void a_recognised_script_depends_on_no_more_than_it_uses(void **state)
{
    struct sandbox *box = *state;
    const char *body = "set -eu\n"
                       "fail() { echo \"wrapper: $*\" >&2; exit 1; }\n"
                       "[ -f number ] || fail 'no number'\n"
                       "read V <number # one line\n"
                       "for word in \"$@\"; do\n"
                       "    case $word in\n"
                       "    -DTWICE | -DDOUBLE) V=`expr $V \\* 2` ;;\n"
                       "    *.\"${SUFFIX:-f90}\") fail \"${word%.*} is Fortran\" ;;\n"
                       "    esac\n"
                       "done\n"
                       "if [ ! -z \"$(echo \"$V\" | tr -d 0-9)\" ]; then fail 'not a number'; fi\n"
                       "export V" PASS_ON;
    for (const char *const *shell = WORDS("sh", "bash"); *shell; shell++) {
        compiled_kernel kernel = wrapped(box, *shell, body);
        sandbox_write(box, "number", "3\n");
        assert_miss(box, kernel, 3);
        run(box, "cp number copy; mv copy number; touch tools/wrapper");
        setenv("UNRELATED", *shell, true);
        assert_hit(box, kernel, 3);
        sandbox_write(box, "number", "4\n");
        assert_miss(box, kernel, 4);
    }
}

static void a_test_of_a_size_ties_a_script_to_no_variable(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = wrapped(box, "sh", CHOOSING_BY("[ -s flag ]"));
    sandbox_write(box, "flag", "");
    assert_miss(box, kernel, 1);
    setenv("UNRELATED", "1", true);
    assert_hit(box, kernel, 1);
}

static void a_script_that_passes_on_its_umask_is_not_cached(void **state)
{
    compiled_kernel kernel = wrapped(*state, "sh", "V=$(umask)" PASS_ON);
    mode_t usual = umask(002);
    assert_gives(*state, kernel, 002, "umask");
    umask(007);
    assert_gives(*state, kernel, 007, "umask");
    umask(usual);
}

static void a_program_is_a_wrapper_whatever_its_name(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "wrapper.c",
                  "#include <sys/stat.h>\n#include <unistd.h>\n"
                  "int main(int count, char **words) {\n"
                  "    struct stat flag;\n"
                  "    stat(\"flag\", &flag);\n"
                  "    char *all[64] = { \"gcc\", flag.st_size ? \"-DV=2\" : \"-DV=1\" };\n"
                  "    for (int i = 1; i < count; i++) all[i + 1] = words[i];\n"
                  "    return execvp(\"gcc\", all);\n}\n");
    for (const char *const *name = WORDS("./gcc", "./my-cc", "./my-ld", "./my-env"); *name;
         name++) {
        run(box, sandbox_printf(box, ": >flag; gcc wrapper.c -o %s", *name));
        compiled_kernel kernel = { .source = "int value(void) { return V; }\n", .compiler = *name };
        assert_gives(box, kernel, 1, *name);
        run(box, "echo >flag");
        assert_gives(box, kernel, 2, *name);
    }
}

static void ccache_depends_only_on_its_own_variables(void **state)
{
    struct sandbox *box = *state;
    g_autofree char *ccache = g_find_program_in_path("ccache");
    if (!ccache)
        skip();
    run(box, sandbox_printf(box, "mkdir links; ln -s %s links/gcc", ccache));
    compiled_kernel kernel = { .source = "int value(void) { return V; }\n",
                               .compiler = "links/gcc",
                               .flags = WORDS("-w", "-DV=1") };
    setenv("CCACHE_DIR", sandbox_path(box, "links"), true);
    assert_miss(box, kernel, 1);
    setenv("RANK", "1", true);
    assert_hit(box, kernel, 1);
    setenv("CCACHE_COMPILER", sandbox_script(box, "other", "exec gcc \"$@\" -DV=2"), true);
    assert_miss(box, kernel, 2);
}

/* Each spells all its arguments, and on its first run adds none that its second would not. */
static void a_wrapper_that_chooses_by_its_count_is_not_cached(void **state)
{
    struct sandbox *box = *state;
    const char *bodies[] = {
        "[ -e ran ] && exec gcc -DV=2 \"$@\"; : >ran; exec gcc -DV=1 \"$@\"",
        "[ -e ran ] && more=-DV=2; : >ran; exec gcc -w -DV=1 $more \"$@\"",
        "[ -e ran ] && set -- \"$@\" -DV=2; : >ran; exec gcc -w -DV=1 \"$@\"",
        "[ -e ran ] && export CPATH=two; : >ran; exec gcc -idirafter one -include v.h \"$@\"",
    };
    sandbox_write(box, "one/v.h", "#define V 1\n");
    sandbox_write(box, "two/v.h", "#define V 2\n");
    for (size_t i = 0; i < G_N_ELEMENTS(bodies); i++) {
        unlink("ran");
        compiled_kernel kernel = wrapped(box, "sh", bodies[i]);
        assert_gives(box, kernel, 1, bodies[i]);
        assert_gives(box, kernel, 2, bodies[i]);
    }
}

static void a_program_that_reads_its_own_count_is_not_cached(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "wrapper.c",
                  "#include <fcntl.h>\n#include <unistd.h>\n"
                  "int main(int count, char **words) {\n"
                  "    char *all[64] = { \"gcc\" };\n"
                  "    for (int i = 1; i < count; i++) all[i] = words[i];\n"
                  "    all[count] = open(\"ran\", O_RDONLY) < 0 ? 0 : \"-DV=2\";\n"
                  "    creat(\"ran\", 0600);\n"
                  "    return execvp(\"gcc\", all);\n}\n");
    run(box, "gcc wrapper.c -o counter");
    compiled_kernel kernel = { .source = "int value(void) { return V; }\n",
                               .compiler = "./counter",
                               .flags = WORDS("-w", "-DV=1") };
    assert_gives(box, kernel, 1, kernel.compiler);
    assert_gives(box, kernel, 2, kernel.compiler);
}

static void a_wrapper_with_one_command_may_count_in_any_way(void **state)
{
    struct sandbox *box = *state;
    const char *body = "set -e\nFLAG=${LEVEL:--DV=1}\n"
                       "if [[ -s count ]]; then n=$(<count); fi\n"
                       "echo $((n + 1)) >count; echo \"$$ $(date +%s) $*\" >>log\n"
                       "exec gcc $FLAG \"$@\"\n";
    compiled_kernel kernel = wrapped(box, "bash", body);
    assert_miss(box, kernel, 1);
    assert_string_equal(sandbox_read(box, "count"), "1\n");
}

static void a_script_that_chooses_may_still_log_its_number_and_the_time(void **state)
{
    struct sandbox *box = *state;
    const char *bodies[] = {
        "echo \"pid=$$\" >>log\nreal=$(command -v gcc)\nexec \"$real\" -DV=1 \"$@\"",
        "all=(\"$@\"); for a; do echo \"$a $$ $(date +%s)\" >>log; done; date >>log\n"
        "exec gcc -DV=1 \"${all[@]}\"",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bodies); i++) {
        compiled_kernel kernel = wrapped(box, "bash", bodies[i]);
        assert_miss(box, kernel, 1);
    }
}

/* Each spells all its arguments, so only its text tells that the next run may add another. */
static void a_script_that_may_choose_by_its_number_or_the_time_is_not_cached(void **state)
{
    struct sandbox *box = *state;
    const char *tests[] = {
        "[ $$ = 1 ]",
        "[ $(date +%s) = 1 ]",
        "[ $(echo $$ 2>log) = 1 ]",
        "echo $$ >log; [ $(cat log) = 1 ]",
        "echo ${n:=$$} >log; [ $n = 1 ]",
        "echo $$ 2>log | grep -qx 1",
        "{ echo $$ >/dev/stdout; } | grep -qx 1",
        "{ echo $$ >log >&3; } 3>&1 | grep -qx 1",
        "[ -n \"$(find tools -mmin +5)\" ]",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(tests); i++) {
        const char *body =
            sandbox_printf(box, "%s && more=-DV=2\nexec gcc -DV=1 $more \"$@\"", tests[i]);
        if (!compiled_job_uncached_reason(kernel_compile(box, wrapped(box, "sh", body))))
            fail_msg("cached: %s", tests[i]);
    }
}

/* As an interpreter does that a version manager's script has chosen. */
static void what_starts_the_compiler_may_read_the_clock_behind_a_script(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "starter.c",
                  "#include <time.h>\n#include <unistd.h>\n"
                  "int main(int count, char **words) {\n"
                  "    localtime(&(time_t){ time(0) });\n"
                  "    return execvp(words[0] = \"gcc\", words);\n}\n");
    run(box, "gcc starter.c -o starter");
    compiled_kernel kernel = wrapped(box, "sh", "exec \"$(echo ./starter)\" -DV=1 \"$@\"");
    assert_miss(box, kernel, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(any_test_of_a_file_is_an_input),
        gcc_test(any_way_to_a_variable_is_an_input),
        gcc_test(a_function_from_the_environment_is_an_input),
        gcc_test(a_recognised_script_depends_on_no_more_than_it_uses),
        gcc_test(a_test_of_a_size_ties_a_script_to_no_variable),
        gcc_test(a_script_that_passes_on_its_umask_is_not_cached),
        gcc_test(a_program_is_a_wrapper_whatever_its_name),
        gcc_test(ccache_depends_only_on_its_own_variables),
        gcc_test(a_wrapper_that_chooses_by_its_count_is_not_cached),
        gcc_test(a_program_that_reads_its_own_count_is_not_cached),
        gcc_test(a_wrapper_with_one_command_may_count_in_any_way),
        gcc_test(a_script_that_chooses_may_still_log_its_number_and_the_time),
        gcc_test(a_script_that_may_choose_by_its_number_or_the_time_is_not_cached),
        gcc_test(what_starts_the_compiler_may_read_the_clock_behind_a_script),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
