/* A batch saves time, and changes neither a job's result nor its diagnostics. */
#include "tests/support/kernels.h"

enum company {
    BATCHED,
    ALONE,
    EITHER
};

struct sample {
    enum company company;
    const char *text;
};

struct trial {
    compiled_language language;
    const char *header; /* included by every sample */
    const char *const *flags;
};

/* Keeps the only worker busy until the test writes "go", so that all jobs wait together. Tests
 * first build their prelude alone: once it is known to be light, no job leaves to await a stage. */
static void hold_the_pool(struct sandbox *box)
{
    sandbox_stop(box);
    sandbox_start(box, "--workers", "1", "--log-level", "debug", NULL);
    kernel_submit(box, (compiled_kernel){ .source = "int gate;",
                                          .compiler = sandbox_compiler(box, "gate", UNTIL_GO) });
    WAIT_UNTIL(sandbox_has(box, "gate.runs"));
}

static void await_waiting(struct sandbox *box, size_t jobs)
{
    WAIT_UNTIL(sandbox_status_number(box, "queue.waiting") == (long)jobs);
}

static void release_the_pool(struct sandbox *box, size_t jobs)
{
    await_waiting(box, jobs);
    sandbox_write(box, "go", "");
}

static bool was_batched(compiled_job *job)
{
    return strcmp(client_product(job)->symbols[0]->name, "value") != 0;
}

static void assert_as_if_alone(struct sandbox *box, compiled_kernel kernel, compiled_job *job,
                               const struct sample *sample)
{
    int value;
    const struct finished_program *direct = kernel_build_directly(box, kernel, &value);
    assert_int_equal(compiled_job_wait(job, PATIENCE_MS, NULL), direct->status == 0);
    /* gcc says how a header was included only to the first job that draws a warning from it. */
    const char *expected = direct->err, *found = kernel_diagnostics(job);
    if (strstr(expected, "inlined from") && !g_str_has_prefix(found, "In file"))
        expected = strstr(expected, "In function");
    assert_string_equal(found, expected);
    if (direct->status != 0)
        return;
    if (kernel_value(job) != value)
        fail_msg("not %d, as it is alone: %s", value, sample->text);
    if (sample->company == (was_batched(job) ? ALONE : BATCHED)) {
        puts(sandbox_read(box, "daemon.log"));
        fail_msg("%s: %s", was_batched(job) ? "batched" : "built alone", sample->text);
    }
    assert_hit(box, kernel, value);
}

static void run_trial(struct sandbox *box, struct trial trial, const struct sample *samples,
                      size_t count)
{
    compiled_kernel *kernels = sandbox_own(box, g_new0(compiled_kernel, count), g_free);
    compiled_job **jobs = sandbox_own(box, g_new0(compiled_job *, count), g_free);
    const char *const *entries = WORDS("value");
    sandbox_write(box, "src/common.h", trial.header);
    sandbox_write(box, "src/first.c", "#include \"common.h\"\n");
    kernel_compile(
        box, (compiled_kernel){ trial.language, .path = "src/first.c", .flags = trial.flags });
    hold_the_pool(box);
    for (size_t i = 0; i < count; i++) {
        const char *path =
            sandbox_printf(box, "src/k%zu.%s", i, trial.language == COMPILED_C ? "c" : "cc");
        sandbox_write(
            box, path,
            sandbox_printf(box, "// Kernel %zu\n#include \"common.h\"\n%s\n", i, samples[i].text));
        kernels[i] = (compiled_kernel){ trial.language, .path = path, .flags = trial.flags,
                                        .entries = entries };
        jobs[i] = kernel_submit(box, kernels[i]);

        /* Look-ups finish in any order, and who is blamed for a spoiled batch depends on it. */
        await_waiting(box, i + 1);
    }
    release_the_pool(box, count);
    for (size_t i = 0; i < count; i++)
        assert_as_if_alone(box, kernels[i], jobs[i], &samples[i]);
}

static void c_jobs_keep_their_names_apart(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "static int helper(void) { return 1; }\nint value(void) { return helper(); }" },
        { BATCHED, "int helper(int x) { return x; }\nint value(void) { return helper(2); }" },
        { BATCHED,
          "#define N (1 + 2)\nstatic int calls;\nint value(void) { return N + calls++; }" },
        { BATCHED, "typedef struct pair { int a, b; } pair;\nenum { N = 4, M };\n"
                   "static const pair table[] = { { N, M } };\n"
                   "int value(void) { return table[0].b; }" },
        { BATCHED, "int value(void) {\n#ifdef N\n  return 0;\n#else\n"
                   "  return __LINE__ * 1000 + __FILE__[5];\n#endif\n}" },
        { BATCHED, "#undef BASE\n#define BASE 7\nint value(void) { return BASE; }" },
        { BATCHED, "int value(void) { return BASE + twice(1); }" },
        { ALONE,
          "int value(void) { PACKED struct s { char a; int b; }; return sizeof(struct s); }" },
        { BATCHED, "int value(void) { struct s { char a; int b; }; return sizeof(struct s); }" },
        { ALONE, "int hook(void) { return 8; }\nint value(void) { return call_hook(); }" },
        { ALONE, "#pragma pack(1)\nstruct s { char a; int b; };\n"
                 "int value(void) { return sizeof(struct s); }" },
        { EITHER, "int value(void) { return NAME[0] * 100 + sizeof NAME; }" },
        { ALONE, "static int v;\n__attribute__((constructor)) static void f(void) { v = 9; }\n"
                 "int value(void) { return v; }" },
    };
    struct trial trial = {
        COMPILED_C,
        "#define BASE 100\n#define NAME __func__\n#define PACKED _Pragma(\"pack(1)\")\n"
        "static inline int twice(int x) { return 2 * x; }\n"
        "int hook(void);\nstatic inline int call_hook(void) { return hook(); }\n",
        WORDS("-O2"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void no_macro_sees_a_changed_name(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "enum { ROWS = 3 };\nint value(void) {\n#ifdef ROWS\n  return 0;\n#endif\n  "
                 "return ROWS;\n}" },
        { ALONE, "enum { ROWS = 3 };\nint value(void) { return sizeof TEXT(ROWS); }" },
        { ALONE, "enum { ROWS = 3 };\nint value(void) { int ROWS_2 = 1; { int JOIN(ROWS, _2) = 2; "
                 "return ROWS_2; } }" },
        { ALONE, "DEFINE(hidden)\nint value(void) { return hidden(); }" },
        { ALONE, "enum { aligned };\nint value(void) { char c __attribute__((aligned(64))); return "
                 "__alignof__(c); }" },
        { BATCHED, "enum { ROWS = 3 };\nint value(void) { return JOIN(1, 0) * ROWS; }" },
        { BATCHED, "int value(void) { return sizeof TEXT(ROWS); }" },
    };
    struct trial trial = {
        COMPILED_C,
        "#define TEXT_(x) #x\n#define TEXT(x) TEXT_(x)\n#define JOIN_(a, b) a##b\n"
        "#define JOIN(a, b) JOIN_(a, b)\n#define DEFINE(f) int f(void) { return 1; }\n",
        WORDS("-O1", "-w"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_local_declaration_reaches_no_neighbour(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { double strange(int); return sizeof strange(1); }" },
        { ALONE, "int value(void) { return sizeof strange(1); }" },
        { ALONE, "int value(void) { int rand(void) __attribute__((const)); return 1; }" },
        { ALONE, "int value(void) { int toupper(int) __asm__(\"tolower\"); return 1; }" },
        { BATCHED, "int value(void) { volatile int c = 'a'; return toupper(c); }" },
        { BATCHED, "int value(void) { return rand() < 0; }" },
    };
    struct trial trial = { COMPILED_C, "int rand(void);\nint toupper(int);\n", WORDS("-O1", "-w") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_name_that_the_compiler_or_a_library_knows_is_not_changed(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int abs(int x) { return 5 + x; }\nint value(void) { return abs(-3); }" },
        { ALONE, "int getpagesize(void) { return 5; }\nint value(void) { return getpagesize(); }" },
        { BATCHED, "int value(void) { return 1; }" },
        { BATCHED, "int value(void) { return 2; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-O0", "-w") }, samples,
              G_N_ELEMENTS(samples));
}

static void templates_find_what_they_would_find_alone(void **state)
{
    static const struct sample samples[] = {
        { ALONE,
          "int weigh(item) { return 2; }\nextern \"C\" int value() { return lib::ask(item{}); }" },
        { BATCHED, "extern \"C\" int value() { return lib::ask(item{}); }" },
        { BATCHED, "struct own {};\nextern \"C\" int value() { return lib::ask(own{}); }" },
        { BATCHED, "extern \"C\" int value() { return lib::ask([] {}); }" },
        { ALONE,
          "bool operator!(item) { return true; }\nextern \"C\" int value() { return !item{}; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "struct item {};\nnamespace lib {\nint weigh(...);\n"
        "template <class T> int ask(T x) { return weigh(x); }\n}\n"
        "template <class T> int weigh(T) { return 1; }\n",
        WORDS("-O2"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_prelude_that_can_spell_names_gets_no_batch(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "extern \"C\" int value() { return caller(); }" },
        { ALONE, "extern \"C\" int value() { return 2 * caller(); }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "inline int caller(const char *f = __builtin_FUNCTION()) { return __builtin_strlen(f); }\n",
        WORDS("-O2"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void cxx_jobs_keep_their_names_apart(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "template <typename T> static T same(T x) { return x; }\n"
                   "extern \"C\" int value() { return same(1); }" },
        { BATCHED, "template <int N> struct same { static constexpr int n = N; };\n"
                   "extern \"C\" {\nint value() { return same<2>::n; }\n}" },
        { BATCHED,
          "constexpr int n = 3;\nusing index_t = long;\n"
          "extern \"C\" int value() { using namespace lib; return (index_t)n + pick(0); }" },
        { BATCHED,
          "extern \"C\" int value() { return [] { return sizeof NAME; }() + sizeof NAME; }" },
        { ALONE, "using namespace lib;\nextern \"C\" int value() { return pick(0); }" },
        { ALONE, "struct tile { int n; tile() { n = sizeof NAME; } };\n"
                 "extern \"C\" int value() { return tile().n; }" },
        { ALONE, "int größe(double) { return 2; }\nextern \"C\" int value() { return größe(1); }" },
        { BATCHED, "extern \"C\" int value() { static int calls; return NAME[0] + calls++; }" },
        { ALONE, "static int choose(double) { return 2; }\n"
                 "extern \"C\" int value() { return choose(0) * 10 + choose(0.5); }" },
        { ALONE, "using namespace lib;\nstatic int pick(double) { return 2; }\n"
                 "extern \"C\" int value() { return pick(0) * 10 + pick(0.5); }" },
        { ALONE, "namespace lib { int pick(long) { return 6; } }\n"
                 "extern \"C\" int value() { return lib::pick(0L); }" },
        { ALONE, "static int v = choose(0);\nextern \"C\" int value() { return v; }" },
        { ALONE, "extern \"C\" int value() { return sizeof SIGNATURE + SIGNATURE[__LINE__]; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "#define NAME __func__\n#define SIGNATURE __PRETTY_FUNCTION__\n"
        "inline int choose(int) { return 1; }\ninline int größe(int) { return 1; }\n"
        "namespace lib { inline int pick(int) { return 5; } }\n",
        WORDS("-O2", "-std=c++17"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void each_job_gets_its_own_diagnostics(void **state)
{
    static const struct sample samples[] = {
        { EITHER, "static int helper = 1;\nint value(void) { return helper; }" },
        { ALONE, "int value(void) { return helper; }" },
        { EITHER, "int value(void) { int unused; return 3; }" },
        { ALONE, "int value(void) { return abs(-7); }" },
        { ALONE, "int value(void) { return abs(-8); }" },
        { ALONE, "int value(void) { return 4 }" },
        { BATCHED, "int value(void) { return 5; }" },
        { BATCHED, "int value(void) { return 6; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-Wall") }, samples,
              G_N_ELEMENTS(samples));
}

static void a_job_that_fails_alone_fails_in_company(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "typedef int word;\nint value(void) { return sizeof(word); }" },
        { ALONE, "int value(void) { word *none = 0; return !none; }" },
        { ALONE, "struct pair { char a; };\nint value(void) { return sizeof(struct pair); }" },
        { BATCHED, "static struct pair *none;\nint value(void) { return sizeof *none; }" },
        { ALONE, "static struct state *none;\nint value(void) { return !none; }" },
        { ALONE, "int take(struct state *s);\nint take(struct state *s) { return !s; }\n"
                 "int value(void) { return take(0); }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "struct pair { int a, b; };\n", WORDS("-O1") },
              samples, G_N_ELEMENTS(samples));
}

static void a_warning_that_is_an_error_is_never_lost(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "static int n;\nint value(void) { return n == n; }" },
        { ALONE, "int value(void) { return 2; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-Wall", "-Werror") }, samples,
              G_N_ELEMENTS(samples));
}

static void no_job_runs_code_when_a_neighbour_is_loaded(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "extern \"C\" int value() { return id<int> >= 0; }" },
        { ALONE, "extern \"C\" int value() { return 2; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "extern \"C\" int rand();\ntemplate <class T> inline const int id = rand();\n",
        WORDS("-O1", "-std=c++17"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_job_that_the_loader_may_refuse_has_no_neighbour(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "char arena[1 << 29];\nint value(void) { return arena[0]; }" },
        { ALONE, "int value(void) { return 2; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-O1") }, samples,
              G_N_ELEMENTS(samples));
}

static void warnings_about_the_file_itself_are_kept(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "static const int spare = 1;\nint value(void) { return 1; }" },
        { ALONE, "int value(void) {\n  int n = 0;\n  if (n)\n    n++;\n    n++;\n  return n;\n}" },
        { BATCHED, "int value(void) {\n  int n = 0;\n  if (n) {\n    n++;\n  }\n  return n;\n}" },
        { BATCHED, "int value(void) {\n  for (int n = 4;; n++)\n    return n;\n}" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-Wall") }, samples,
              G_N_ELEMENTS(samples));
}

static void name_the_main_file(struct sandbox *box, const char *header, const char *const *flags)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { return sizeof MAIN; }" },
        { EITHER, "int value(void) { return 2; }" },
        { ALONE, "int value(void) { return 10 * sizeof MAIN; }" },
    };
    run_trial(box, (struct trial){ COMPILED_C, header, flags }, samples, G_N_ELEMENTS(samples));
}

static void a_header_may_name_the_main_file(void **state)
{
    name_the_main_file(*state, "#define MAIN __BASE_FILE__\n", WORDS("-O1"));
}

static void a_pasted_name_may_be_that_of_the_main_file(void **state)
{
    name_the_main_file(*state, "#define MAIN __BASE ## _FILE__\n", WORDS("-O1"));
}

static void a_flag_may_name_the_main_file(void **state)
{
    name_the_main_file(*state, "", WORDS("-D", "MAIN=__BASE_FILE__"));
}

#ifdef __x86_64__
#define FUSING_TARGET "-mfma"
#define CAN_FUSE __builtin_cpu_supports("fma")
#else
#define FUSING_TARGET "-O2"
#define CAN_FUSE true
#endif

/* Too large to be inlined early, and inlined later only if it has one caller. */
#define LARGE_HELPER(name, result)                                         \
    "static float " name "(float x, volatile int *n) {\n"                  \
    "#define STEP *n += 1, *n ^= 2, *n += 3, *n ^= 4, *n += 5, *n ^= 6;\n" \
    "  STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP\n"      \
    "  return " result ";\n}\n"

#define BITS_OF(expression)                                                                   \
    "int value(void) {\n  volatile int n = 0;\n  union { float f; int i; } u = { " expression \
    " };\n  return u.i + 0 * n;\n}"

/* glibc 2.36's sinhf(0.6f) is not the nearest float, which a compiler's own is. */
static void a_call_that_inlining_could_fold_is_built_alone(void **state)
{
    static const struct sample samples[] = {
        { ALONE, BITS_OF("wave(0.6f, &n)") },        { ALONE, BITS_OF("wave(0.8f, &n)") },
        { ALONE, BITS_OF("sinhf(same(0.6f, &n))") }, { BATCHED, BITS_OF("same(0.6f, &n)") },
        { BATCHED, BITS_OF("sinhf(0.6f)") },         { BATCHED, BITS_OF("sinhf(n + 0.6f)") },
    };
    struct trial trial = {
        COMPILED_C,
        "float sinhf(float);\n" LARGE_HELPER("wave", "sinhf(x)") LARGE_HELPER("same", "x"),
        WORDS("-O2", "-ffp-contract=off", "-lm"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void assert_company(struct sandbox *box, const char *header, const char *const *flags,
                           enum company company)
{
    const struct sample samples[] = {
        { company, BITS_OF("square(n + 0.1f, &n) - 0.01f") },
        { company, BITS_OF("square(n + 0.3f, &n) - 0.09f") },
        { BATCHED, BITS_OF("(n + 0.1f) * 0.1f - 0.01f") },
    };
    unlink("go");
    unlink("gate.runs");
    sandbox_ctl(box, "cache", "clear", NULL);
    run_trial(box, (struct trial){ COMPILED_C, header, flags }, samples, G_N_ELEMENTS(samples));
}

static void arithmetic_that_inlining_could_fuse_is_built_alone(void **state)
{
    if (!CAN_FUSE)
        skip();
    const char *header = LARGE_HELPER("square", "x * x");
    assert_company(*state, header, WORDS("-O2", FUSING_TARGET), ALONE);
    assert_company(*state, header, WORDS("-O2", FUSING_TARGET, "-ffp-contract=off"), BATCHED);
    assert_company(*state, header, WORDS("-O2", "-freciprocal-math", "-ffp-contract=off"), ALONE);
}

static void the_prelude_may_loosen_its_own_arithmetic(void **state)
{
    const char *const *flags = WORDS("-O2", "-fopenmp-simd", "-ffp-contract=off");
    assert_company(
        *state,
        LARGE_HELPER("square",
                     "__real__(__builtin_complex(x, x / 3) * __builtin_complex(x, 1 / x))"),
        flags, ALONE);
    assert_company(*state,
                   LARGE_HELPER("square", "({ float s = 0;\n#pragma omp simd reduction(+ : s)\nfor "
                                          "(int i = 0; i < *n % 9; i++) s += x; s; })"),
                   flags, ALONE);
#ifdef __x86_64__
    if (CAN_FUSE)
        assert_company(*state, "__attribute__((target(\"fma\")))\n" LARGE_HELPER("square", "x * x"),
                       WORDS("-O2"), ALONE);
#endif
}

static void a_pragma_in_a_headers_macro_reaches_no_neighbour(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "SLOW int value(void) { return 1; }" },
        { ALONE, "int value(void) { RESTORE return LEVEL; }" },
        { EITHER, "int value(void) { int n = 1; return __builtin_constant_p(n); }" },
        { BATCHED, "int value(void) { return 3; }" },
        { BATCHED, "int value(void) { return LEVEL; }" },
    };
    struct trial trial = {
        COMPILED_C,
        "#define LEVEL 1\n#pragma push_macro(\"LEVEL\")\n#undef LEVEL\n#define LEVEL 2\n"
        "#define RESTORE _Pragma(\"pop_macro(\\\"LEVEL\\\")\")\n"
        "#ifdef __clang__\n#define SLOW _Pragma(\"clang optimize off\")\n"
        "#else\n#define SLOW _Pragma(\"GCC optimize 0\")\n#endif\n",
        WORDS("-O2"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void each_job_gets_the_headers_warnings_in_its_own_name(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "int value(void) { return 1; }" },
        { EITHER, "int value(void) { return (char){ 400 }; }" },
        { BATCHED, "int value(void) { return narrow(); }" },
    };
    struct trial trial = { COMPILED_C, "static inline char narrow(void) { return 300; }\n",
                           WORDS("-O1") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void common_warnings_go_to_their_jobs_and_spoil_no_batch(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "extern \"C\" int value() { volatile int on = 0; return on ? unset(on) : 1; }" },
        { BATCHED, "extern \"C\" int value() { return 2; }" },
        { BATCHED, "extern \"C\" int value() {\n  volatile int on = 0;\n#pragma omp task\n"
                   "  if (on) {\n    on = unset(on);\n  }\n  return 3;\n}" },
        { BATCHED, "extern \"C\" int value() { int unused; return 4; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "template <class T> T pass(T &m, T n) {\n  return m + n;\n}\n"
        "inline int unset(int n) {\n  int m;\n  return pass(m, n);\n}\n",
        WORDS("-O2", "-Wall", "-fopenmp"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

#define UNSURE_HELPER                                                                    \
    "__attribute__((noinline)) static int helper(int c) {\n  int m;\n  if (turn(c)) {\n" \
    "    m = turn(2);\n  }\n  turn(3);\n  return c > 3 ? turn(m) : 0;\n}\n"              \
    "int value(void) { return helper(turn(0)); }"

static void a_call_through_a_pointer_could_be_folded_too(void **state)
{
    static const struct sample samples[] = {
        { ALONE, BITS_OF("apply(0.6f, &n, wave)") },
        { ALONE, BITS_OF("apply(0.8f, &n, wave)") },
        { ALONE, BITS_OF("apply(0.6f, &n, sinhf)") },
    };
    struct trial trial = {
        COMPILED_C,
        "float sinhf(float);\nstatic float wave(float x) { return sinhf(x); }\n"
        "#define STEP *n += 1, *n ^= 2, *n += 3, *n ^= 4, *n += 5, *n ^= 6;\n"
        "static float apply(float x, volatile int *n, float f(float)) {\n"
        "  STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP\n  return f(x);\n}\n",
        WORDS("-O2", "-ffp-contract=off", "-lm"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

#define PASSES_WIDE \
    "int take(wide w) { return w.n; }\nextern \"C\" int value() { return take(wide{ 1 }); }"

static void a_note_that_comes_once_in_a_unit_reaches_each_job(void **state)
{
    static const struct sample samples[] = { { EITHER, PASSES_WIDE }, { EITHER, PASSES_WIDE } };
    struct trial trial = { COMPILED_CXX, "struct wide { alignas(32) int n; };\n", WORDS("-O1") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void equal_functions_of_two_jobs_both_warn(void **state)
{
    static const struct sample samples[] = { { BATCHED, UNSURE_HELPER },
                                             { BATCHED, UNSURE_HELPER } };
    struct trial trial = { COMPILED_C, "int turn(int) __asm__(\"abs\");\n", WORDS("-O2", "-Wall") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_template_warns_for_each_job_that_instantiates_it(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "extern \"C\" int value() { return 1; }" },
        { BATCHED, "extern \"C\" int value() { return narrow<int>(); }" },
        { ALONE, "extern \"C\" int value() { return wrapped<int>(); }" },
        { BATCHED, "extern \"C\" int value() { return 4; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "template <class T> char narrow() { return T(400); }\n"
        "template <class T> char wrapped() { return narrow<T>(); }\n",
        WORDS("-O1"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_neighbour_hides_no_warning(void **state)
{
    static const struct sample samples[] = {
        { EITHER, "int value(void) { return spare(); }" },
        { ALONE, "int value(void) { return 2; }" },
    };
    struct trial trial = { COMPILED_C, "static int spare(void) { return 1; }\n", WORDS("-Wall") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void jobs_do_not_share_the_preludes_variables(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { return next(); }" },
        { ALONE, "int value(void) { return next() + 10; }" },
    };
    struct trial trial = { COMPILED_C,
                           "static inline int next(void) { static int n; return ++n; }\n",
                           WORDS("-O2") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_jobs_variables_start_anew_while_a_neighbour_stays_loaded(void **state)
{
    struct sandbox *box = *state;
    const char *const *entries = WORDS("value");
    compiled_job *jobs[2];
    hold_the_pool(box);
    for (int i = 0; i < 2; i++) {
        const char *source =
            sandbox_printf(box, "static int calls = %d;\nint value(void) { return ++calls; }", i);
        jobs[i] = kernel_submit(box, (compiled_kernel){ .source = source, .entries = entries });
    }
    release_the_pool(box, 2);
    assert_true(was_batched(kernel_finish(jobs[0])));
    compiled_module *neighbour = compiled_load(kernel_finish(jobs[1]), NULL);
    assert_non_null(neighbour);
    assert_int_equal(kernel_value(jobs[0]), 1);
    assert_int_equal(kernel_value(jobs[0]), 1);
    compiled_module_free(neighbour);
}

static void jobs_do_not_share_the_counter(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { return NEXT; }" },
        { ALONE, "int value(void) { return NEXT + 10; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "#define NEXT __COUNTER__\n", WORDS("-O2") },
              samples, G_N_ELEMENTS(samples));
}

static void an_unresolved_symbol_stops_no_neighbour_from_loading(void **state)
{
    struct sandbox *box = *state;
    const char *sources[] = {
        "int absent(void);\nint value(void) { return absent(); }",
        "int value(void) { return 1; }",
        "int value(void) { return 2; }",
    };
    compiled_job *jobs[G_N_ELEMENTS(sources)];
    hold_the_pool(box);
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        jobs[i] = kernel_submit(
            box, (compiled_kernel){ .source = sources[i], .entries = WORDS("value") });
    release_the_pool(box, G_N_ELEMENTS(sources));
    assert_false(was_batched(kernel_finish(jobs[0])));
    for (int i = 1; i <= 2; i++) {
        assert_true(was_batched(kernel_finish(jobs[i])));
        assert_int_equal(kernel_value(jobs[i]), i);
    }
}

static void a_librarys_function_may_be_declared_const(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "long a64l(const char *) __attribute__((const));\n"
                   "int value(void) { return a64l(\"1\"); }" },
        { BATCHED, "typedef long number;\nnumber a64l(const char *) __attribute__((const));\n"
                   "int value(void) { return a64l(\"2\"); }" },
        { ALONE, "long a64l(const char *text) { return *text; }\n"
                 "int value(void) { return 3; }" },
        { ALONE, "long lrand48(void);\nint value(void) { return lrand48() != lrand48(); }" },
        { ALONE, "int value(void) { int next(void) __attribute__((const)); return 5; }" },
        { BATCHED, "int value(void) { return next() != next(); }" },
        { ALONE, "#define const unused\nint own(void) __attribute__((const));\n"
                 "int value(void) { return 7; }" },
    };
    const char *header = "int rand(void);\n#define next rand\n";
    run_trial(*state, (struct trial){ COMPILED_C, header, WORDS("-O2") }, samples,
              G_N_ELEMENTS(samples));
}

static void the_graph_compilers_code_is_admitted(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "graph.txt",
                  "def forward(self, x: \"f32[6, 37][37, 1]cpu\", y: \"f64[][]cpu\"):\n"
                  "    flip: \"f32[6, 37][37, 1]cpu\" = torch.ops.aten.flip.default(x, [1])\n"
                  "    sin: \"f32[6, 37][37, 1]cpu\" = torch.ops.aten.sin.default(flip)\n"
                  "    soft: \"f32[6, 37][37, 1]cpu\" = "
                  "torch.ops.aten._softmax.default(sin, 1, False)\n"
                  "    root: \"f64[][]cpu\" = torch.ops.aten.sqrt.default(y)\n"
                  "    return (soft, root)\n");
    assert_exits(sandbox_ctl(box, "explain", "graph.txt", "--sources", "code", NULL), 0);
    const char *code = sandbox_run(box, "sh", "-c", "cat code/*.c", NULL)->out;
    assert_contains(code, "Sleef_sin");
    const char *const *flags =
        WORDS("-O2", "-march=native", "-ffp-contract=off", "-w", "-lsleef", "-lm");
    struct sample samples[3];
    for (size_t i = 0; i < G_N_ELEMENTS(samples); i++)
        samples[i] =
            (struct sample){ BATCHED,
                             sandbox_printf(box, "%sint value(void) { return %zu; }", code, i) };
    run_trial(box, (struct trial){ COMPILED_C, "", flags }, samples, G_N_ELEMENTS(samples));
}

static void a_batch_is_one_run_and_each_job_goes_stale_on_its_own(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernels[6];
    compiled_job *jobs[G_N_ELEMENTS(kernels)];
    const char *const *entries = WORDS("value");
    const char *compiler = sandbox_compiler(box, "counter", ":");
    sandbox_write(box, "v.h", "#define V 10\n");
    kernel_compile(box, (compiled_kernel){ .source = "#include \"v.h\"\n", .compiler = compiler });
    hold_the_pool(box);
    for (int i = 0; i < (int)G_N_ELEMENTS(kernels); i++) {
        kernels[i] = (compiled_kernel){
            .source =
                sandbox_printf(box, "#include \"v.h\"\nint value(void) { return V + %d; }", i),
            .compiler = compiler,
            .entries = entries,
        };
        jobs[i] = kernel_submit(box, kernels[i]);
    }
    release_the_pool(box, G_N_ELEMENTS(kernels));
    for (int i = 0; i < (int)G_N_ELEMENTS(kernels); i++) {
        assert_int_equal(kernel_value(kernel_finish(jobs[i])), 10 + i);
        assert_hit(box, kernels[i], 10 + i);
    }
    assert_string_not_equal(compiled_job_key(jobs[0]), compiled_job_key(jobs[1]));
    assert_int_equal(sandbox_count_lines(box, "counter.runs"), 1 + 1);

    sandbox_write(box, "v.h", "#define V 20\n");
    assert_miss(box, kernels[3], 23);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(c_jobs_keep_their_names_apart),
        compiler_test(no_macro_sees_a_changed_name),
        gcc_test(a_local_declaration_reaches_no_neighbour),
        gcc_test(a_name_that_the_compiler_or_a_library_knows_is_not_changed),
        compiler_test(templates_find_what_they_would_find_alone),
        compiler_test(a_prelude_that_can_spell_names_gets_no_batch),
        compiler_test(cxx_jobs_keep_their_names_apart),
        compiler_test(each_job_gets_its_own_diagnostics),
        gcc_test(a_job_that_fails_alone_fails_in_company),
        compiler_test(a_warning_that_is_an_error_is_never_lost),
        compiler_test(no_job_runs_code_when_a_neighbour_is_loaded),
        gcc_test(a_job_that_the_loader_may_refuse_has_no_neighbour),
        gcc_test(warnings_about_the_file_itself_are_kept),
        gcc_test(a_header_may_name_the_main_file),
        compiler_test(a_pasted_name_may_be_that_of_the_main_file),
        compiler_test(a_flag_may_name_the_main_file),
        compiler_test(a_call_that_inlining_could_fold_is_built_alone),
        gcc_test(arithmetic_that_inlining_could_fuse_is_built_alone),
        gcc_test(the_prelude_may_loosen_its_own_arithmetic),
        compiler_test(a_pragma_in_a_headers_macro_reaches_no_neighbour),
        compiler_test(each_job_gets_the_headers_warnings_in_its_own_name),
        gcc_test(common_warnings_go_to_their_jobs_and_spoil_no_batch),
        gcc_test(a_call_through_a_pointer_could_be_folded_too),
        gcc_test(a_note_that_comes_once_in_a_unit_reaches_each_job),
        gcc_test(equal_functions_of_two_jobs_both_warn),
        gcc_test(a_template_warns_for_each_job_that_instantiates_it),
        gcc_test(a_neighbour_hides_no_warning),
        gcc_test(jobs_do_not_share_the_preludes_variables),
        gcc_test(jobs_do_not_share_the_counter),
        gcc_test(a_jobs_variables_start_anew_while_a_neighbour_stays_loaded),
        gcc_test(an_unresolved_symbol_stops_no_neighbour_from_loading),
        compiler_test(a_librarys_function_may_be_declared_const),
        compiler_test(the_graph_compilers_code_is_admitted),
        gcc_test(a_batch_is_one_run_and_each_job_goes_stale_on_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
