/* Which part of a source is its prelude, and which bodies may share a translation unit. */
#include "daemon/kernel/cc/lost_warnings.h"
#include "daemon/kernel/cc/outline.h"
#include "tests/support/support.h"

static Pb__KernelSpec spec_of(const char *text, Pb__KernelSpec__Language language)
{
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.language = language;
    spec.has_source = true;
    spec.source = (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
    return spec;
}

static struct source *split(const Pb__KernelSpec *spec)
{
    g_autoptr(Witness) witness = witness_new(NULL);
    return source_split(spec, NULL, witness);
}

static void the_prelude_ends_at_its_last_include(void **state)
{
    (void)state;
    static const struct {
        const char *text, *prelude;
    } cases[] = {
        { "int a;\n#include <a>\n", "" },
        { "// x\n#define A 1 /* y */\n#include <a//b> // z\n#define B\nint a;",
          "#define A 1\n#include <a//b>\n" },
        { "\xef\xbb\xbf#include <a>\r\nint a;\r\n", "#include <a>\n" },
        { "#if A\n#include <a>\n#endif\n#if B\n#include <b>\nint b;\n#endif\n",
          "#if A\n#include <a>\n#endif\n" },
        { "#include <a>\n#pragma pack(1)\n#include <b>\n", "#include <a>\n" },
        { "#define A \\\n 1\n#include <a>", "#define A \\\n 1\n#include <a>\n" },
        { "/*\n#include <a>\n*/", "" },
        { "#include <a>\n// hidden \\\nint a;", NULL },
        { "#include <a>\nchar *s = __BASE_FILE__;", NULL },
        { "#define H <a>\n#include H\n", NULL },
        { "#include <a>\nauto s = R\"(\n#include <b>)\";", NULL },
        { "#include <a>\rint a;", NULL },
        { "#include <a>\n/* open", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Pb__KernelSpec spec = spec_of(cases[i].text, PB__KERNEL_SPEC__LANGUAGE__C);
        g_autoptr(Source) source = split(&spec);
        if (g_strcmp0(source ? source->prelude->str : NULL, cases[i].prelude) != 0)
            fail_msg("wrong prelude of: %s", cases[i].text);
    }
}

static void assert_names(Pb__KernelSpec__Language language, const char *text, const char *expected)
{
    Pb__KernelSpec spec = spec_of(text, language);
    g_autoptr(Source) source = split(&spec);
    g_autoptr(Outline) outline = source ? outline_new(source, &spec) : NULL;
    g_autoptr(GString) names = g_string_new(outline ? NULL : "refused ");
    for (size_t i = 0; outline && i < outline->names->len; i++)
        g_string_append_printf(names, "%s ", (char *)outline->names->pdata[i]);
    if (strcmp(g_strchomp(names->str), expected) != 0)
        fail_msg("\"%s\" for: %s", names->str, text);
}

static void every_name_of_a_c_body_is_found_or_it_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "static inline float f(float x);\nvoid g(void) { int local; }", "f g" },
        { "typedef float v8 __attribute__((vector_size(32)));", "v8" },
        { "struct s { int m; } one, two;", "refused" },
        { "static const struct s { int m; } table[2] = { { 1 }, { 2 } };", "s table" },
        { "struct outer { struct inner { int m; } i; };", "refused" },
        { "struct outer { enum { A } e; };", "refused" },
        { "enum e { A = (1, 2), B, };", "e A B" },
        { "int a, b;", "refused" },
        { "int a = 1, b;", "refused" },
        { "int (*pointer)(void);", "refused" },
        { "real (name)(void) { return 0; }", "refused" },
        { "DEFINE_KERNEL(f) { }", "refused" },
        { "#define NAME f\nvoid NAME(void) { }", "refused" },
        { "#define END }\nvoid f(void) { END", "refused" },
        { "void f(void) {\n#if A\n}\n#else\n}\n#endif\n", "refused" },
        { "void f(void) { extern int shared; }", "refused" },
        { "void f(void) {\n#pragma omp parallel for\nfor (;;); }", "f" },
        { "void f(void) {\n#pragma STDC FP_CONTRACT OFF\n}", "refused" },
        { "void f(void) {\n#include <a>\n}", "refused" },
        { "void f(void) { char *s = \"}\", c = '}'; }", "f" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_names(PB__KERNEL_SPEC__LANGUAGE__C, cases[i][0], cases[i][1]);
}

static void every_name_of_a_cxx_body_is_found_or_it_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "template <class T, int N> std::array<T, N> f(T x) { return {}; }", "f" },
        { "using pair = std::pair<int, int>;\nextern \"C\" void f() noexcept {}", "pair f" },
        { "using namespace at::vec;\nconstexpr int n = size(3);", "n" },
        { "template <> int f<int>(int) { return 0; }", "refused" },
        { "int lib::f() { return 0; }", "refused" },
        { "bool operator<(A, B) { return 0; }", "refused" },
        { "static std::string text;", "refused" },
        { "static int n = start();", "refused" },
        { "static Timer timer(1);", "refused" },
        { "namespace std { int x; }", "refused" },
        { "extern \"C\" int elsewhere;", "refused" },
        { "extern \"C\" void f(int) {}\nextern \"C\" void f(long) {}", "refused" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_names(PB__KERNEL_SPEC__LANGUAGE__CXX, cases[i][0], cases[i][1]);
}

static void a_body_that_may_draw_a_warning_about_its_file_is_found(void **state)
{
    (void)state;
    static const struct {
        bool may;
        const char *text;
    } cases[] = {
        { false, "void f() {\n if (a)\n  b;\n else if (c)\n  d;\n else\n  e;\n g(); h();\n}" },
        { false, "void f() {\n for (;;)\n  if (a)\n   b;\n  else\n   c;\n d;\n}" },
        { false, "void f() {\n do {\n  a;\n } while (b);\n c;\n}" },
        { true, "void f() { if (a) b; c; }" },
        { true, "void f() {\n if (a)\n  b;\n else\n  c;\n  d;\n}" },
        { true, "void f() {\n if (a)\n  for (;;) {\n  }\n  b;\n}" },
        { true, "void f() {\n if (a);\n {\n }\n}" },
        { true, "void f() {\n EACH(i)\n  a;\n  b;\n}" },
        { true, "void f() {\n        if (a)\n\t\tb;\n\t\tc;\n}" },
        { false, "static const int a[] = { 1 };\nint f() { return a[0]; }" },
        { true, "static const int a = 1, b = 2;\nint f() { return a; }" },
        { true, "static const int a = 1;\nint f() {\n#if 0\nreturn a;\n#endif\n}" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Pb__KernelSpec spec = spec_of(cases[i].text, PB__KERNEL_SPEC__LANGUAGE__C);
        g_autoptr(Source) source = split(&spec);
        if (may_lose_warnings(source, false) != cases[i].may)
            fail_msg("misjudged: %s", cases[i].text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prelude_ends_at_its_last_include),
        cmocka_unit_test(every_name_of_a_c_body_is_found_or_it_is_refused),
        cmocka_unit_test(every_name_of_a_cxx_body_is_found_or_it_is_refused),
        cmocka_unit_test(a_body_that_may_draw_a_warning_about_its_file_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
