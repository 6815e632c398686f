/* Which part of a source is its prelude, and which bodies may share a translation unit. */
#include "daemon/kernel/cc/pragmas.h"
#include "daemon/kernel/cc/source.h"
#include "daemon/kernel/cc/subset.h"
#include "daemon/kernel/cc/vocabulary.h"
#include "daemon/kernel/common/words.h"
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
        { "#include <a>\n#include_next <b>\n", NULL },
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
    g_autoptr(GArray) tokens = tokenize(text, strlen(text));
    g_autoptr(Outline) outline = outline_new(tokens, language == PB__KERNEL_SPEC__LANGUAGE__CXX);
    g_autoptr(GHashTable) callees = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (outline && !subset_accepts(tokens, outline, &(struct usage){ .callees = callees }))
        g_clear_pointer(&outline, outline_free);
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
        { "static int (x);", "refused" },
        { "typedef int word;\nstatic word (x);", "refused" },
        { "struct outer { struct __attribute__((packed)) inner { int m; } i; };", "refused" },
        { "int n = sizeof(enum { A });", "refused" },
        { "struct item *first(struct item *all) { return all; }", "first" },
        { "int main(void) { }", "refused" },
        { "void f(void) { int g(void) __attribute__((const)); }", "refused" },
        { "void f(void) { int g(void) __asm__(\"h\"); }", "refused" },
        { "void f(int x) { __asm__(\"addl %0, %0\" : \"+r\"(x)); }", "f" },
        { "void f(int x) { __asm__(\".macro m\" : \"+r\"(x)); }", "refused" },
        { "int f(int x) { return __builtin_constant_p(x); }", "refused" },
        { "void f(void) {\n#if A\n}", "refused" },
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
        { "constexpr int n = size(3);\nextern \"C\" { static int m = 3; }", "n m" },
        { "template <> int f<int>(int) { return 0; }", "refused" },
        { "void f(struct unheard_of *p) { }", "refused" },
        { "void f() { [[gnu::const]] int g(); }", "refused" },
        { "struct s { friend int g(s); };", "refused" },
        { "bool operator<(A, B) { return 0; }", "refused" },
        { "static std::string text;", "refused" },
        { "static int n = start();", "refused" },
        { "static Timer timer(1);", "refused" },
        { "namespace std { int x; }", "refused" },
        { "static int n(start());", "refused" },
        { "struct s { static constexpr int n = 7; s() { seed(n); } } one;", "refused" },
        { "struct s { using word = int; s() { seed(7); } } one;", "refused" },
        { "static union { int a; float b; };", "refused" },
        { "constexpr array<int, 1 << 2> table{};\nconstexpr int half = n >> shift;", "refused" },
        { "int f() { return sizeof(__func__); }", "refused" },
        { "enum { A };\nstatic_assert(A == 0);\nint f() { return __func__[0]; };", "A f" },
        { "int f() { return *current(); }", "refused" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_names(PB__KERNEL_SPEC__LANGUAGE__CXX, cases[i][0], cases[i][1]);
}

/* The readers ask at each level where its bracket closes. */
static void deep_brackets_are_refused(void **state)
{
    (void)state;
    for (size_t depth = 10; depth <= 100000; depth *= 100) {
        g_autofree char *open = g_strnfill(depth, '('), *close = g_strnfill(depth, ')');
        g_autofree char *text = g_strconcat("int n = ", open, "1", close, ";", NULL);
        assert_names(PB__KERNEL_SPEC__LANGUAGE__C, text, depth == 10 ? "n" : "refused");
    }
}

static void only_a_plain_layout_is_sure_to_draw_no_warning(void **state)
{
    (void)state;
    static const struct {
        bool is_plain;
        const char *text;
    } cases[] = {
        { true, "{ if (a) { b; } else if (c) { d; } else { e; } f; }" },
        { true, "{ for (;;) a; }" },
        { true, "{ if (a) b; else c; }" },
        { true, "{ do { a; } while (b); c; }" },
        { false, "{ if (a) b; c; }" },
        { false, "{ if (a) b; else c; d; }" },
        { false, "{ if (a) for (;;) { } b; }" },
        { false, "{ if (a) { } while (b); { } }" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GArray) tokens = tokenize(cases[i].text, strlen(cases[i].text));
        if (subset_has_plain_layout(tokens) != cases[i].is_plain)
            fail_msg("misjudged: %s", cases[i].text);
    }
}

static void each_pragma_is_undone_by_its_own_pop(void **state)
{
    (void)state;
    static const struct {
        bool ends;
        const char *text;
    } cases[] = {
        { true,
          "#pragma GCC push_options\n#pragma GCC target (\"popcnt\")\n#pragma GCC pop_options" },
        { true,
          "#pragma pack( push, 1 )\n#pragma pack(2)\n  #pragma pack( pop )\n#pragma unroll\n" },
        { false, "#pragma GCC diagnostic push\n#pragma pack(1)\n#pragma GCC diagnostic pop\n" },
        { false, "#pragma pack(push)\n#pragma GCC pop_options\n" },
        { false, "#pragma pack(push, a)\n#pragma pack(pop, a)\n" },
        { false, "#pragma GCC target(\"avx2\")\n" },
        { false, "#pragma something new\n" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        if (pragmas_end_within(cases[i].text) != cases[i].ends)
            fail_msg("misjudged: %s", cases[i].text);
    }
}

static void a_vocabulary_has_every_word_of_code(void **state)
{
    (void)state;
    g_autofree char *words = vocabulary_of("# 1 \"path.h\"\nint a = f(\"some message\", b);\n"
                                           "char c = '\"'; int d; char e = '\"';\n"
                                           "int g() asm(\"label\");\n",
                                           true);
    for (const char *const *word = WORDS("a", "f", "b", "d", "label"); *word; word++)
        assert_true(vocabulary_has(words, *word));
    for (const char *const *word = WORDS("path", "message", "lab"); *word; word++)
        assert_false(vocabulary_has(words, *word));

    const char *location =
        "struct place { static place current(char *f = __builtin_FUNCTION()); };";
    g_autofree char *unused = vocabulary_of(location, true);
    g_autofree char *called = g_strconcat(location, "void log(place = place::current());", NULL);
    assert_non_null(unused);
    assert_null(vocabulary_of(called, true));
    assert_null(vocabulary_of("template <class T> auto f() { return typeid(T).name(); }", true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prelude_ends_at_its_last_include),
        cmocka_unit_test(every_name_of_a_c_body_is_found_or_it_is_refused),
        cmocka_unit_test(every_name_of_a_cxx_body_is_found_or_it_is_refused),
        cmocka_unit_test(deep_brackets_are_refused),
        cmocka_unit_test(only_a_plain_layout_is_sure_to_draw_no_warning),
        cmocka_unit_test(each_pragma_is_undone_by_its_own_pop),
        cmocka_unit_test(a_vocabulary_has_every_word_of_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
