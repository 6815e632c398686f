/* A batch renames what its jobs declare, and no job can tell. */
#include "tests/support/batches.h"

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
        { BATCHED, "extern \"C\" int value() { return [] { return NAME[9]; }() + NAME[4]; }" },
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

#define LENGTH_OF "static inline int length_of(const char *s) { return __builtin_strlen(s); }\n"

static void no_c_job_sees_a_mark_in_its_functions_name(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { return sizeof __func__; }" },
        { ALONE, "int value(void) { enum { n = sizeof(__func__) }; return n; }" },
        { ALONE, "int value(void) { char a[2][sizeof __func__]; int i = 0; "
                 "return sizeof a[i++] * 10 + i; }" },
        { ALONE,
          "int value(void) { return _Generic(&__func__, const char (*)[8]: 1, default: 2); }" },
        { BATCHED, "int value(void) { return length_of(__func__); }" },
        { BATCHED, "static int helper(void) { return length_of(__func__); }\n"
                   "int value(void) { return helper(); }" },
    };
    struct trial trial = { COMPILED_C, LENGTH_OF, WORDS("-O2", "-w") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void no_cxx_job_sees_a_mark_in_its_functions_name(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "extern \"C\" int value() { return sizeof __func__; }" },
        { BATCHED, "template <class T> int size(T) { return length_of(__func__); }\n"
                   "extern \"C\" int value() { return size(1); }" },
        { BATCHED, "template <class T> int last(T n) { return __func__[n]; }\n"
                   "extern \"C\" int value() { return last(3); }" },
        { ALONE, "int n;\nstruct tile { static int(n)() { return length_of(__func__); } };\n"
                 "extern \"C\" int value() { return (tile::n)(); }" },
        { ALONE, "int seen;\nstruct tile { ~tile() { seen = length_of(__func__); } };\n"
                 "extern \"C\" int value() { { tile t; } return seen; }" },
        { BATCHED, "extern \"C\" int value() { return length_of(__func__); }" },
        { BATCHED, "extern \"C\" int value() { return [] { return length_of(__func__); }(); }" },
    };
    struct trial trial = { COMPILED_CXX, LENGTH_OF, WORDS("-O2", "-w") };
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(c_jobs_keep_their_names_apart),
        compiler_test(cxx_jobs_keep_their_names_apart),
        compiler_test(no_c_job_sees_a_mark_in_its_functions_name),
        compiler_test(no_cxx_job_sees_a_mark_in_its_functions_name),
        compiler_test(no_macro_sees_a_changed_name),
        gcc_test(a_local_declaration_reaches_no_neighbour),
        gcc_test(a_name_that_the_compiler_or_a_library_knows_is_not_changed),
        compiler_test(templates_find_what_they_would_find_alone),
        compiler_test(a_prelude_that_can_spell_names_gets_no_batch),
        gcc_test(a_job_that_fails_alone_fails_in_company),
        gcc_test(a_header_may_name_the_main_file),
        compiler_test(a_pasted_name_may_be_that_of_the_main_file),
        compiler_test(a_flag_may_name_the_main_file),
        compiler_test(a_librarys_function_may_be_declared_const),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
