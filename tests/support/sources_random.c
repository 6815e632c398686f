#include "tests/support/sources_random.h"

#include <string.h>

enum language {
    BOTH,
    C_ONLY,
    CXX_ONLY
};

/* In any text, $a, $b and $c are names, $n is a small number and $e is a random expression. The
 * statements add to an unsigned `sum`. */
struct fragment {
    enum language language;
    const char *declarations, *statements;
};

/* What every header has, so that every fragment can use it. */
static const char common_header[] =
    "#define BASE 100\n#define TEXT_(x) #x\n#define TEXT(x) TEXT_(x)\n"
    "#define JOIN_(a, b) a##b\n#define JOIN(a, b) JOIN_(a, b)\n#define TWICE(x) ((x) + (x))\n"
    "#define NEXT __COUNTER__\n#define HERE __func__\n#define SIGNATURE __PRETTY_FUNCTION__\n"
    "#define MAIN __BASE_FILE__\n#define DEPTH __INCLUDE_LEVEL__\n"
    "#define PACK _Pragma(\"pack(1)\")\n#define RESTORE _Pragma(\"pop_macro(\\\"LEVEL\\\")\")\n"
    "#define HAS(name) __has_include(name)\n"
    "#define LEVEL 1\n#pragma push_macro(\"LEVEL\")\n#undef LEVEL\n#define LEVEL 2\n"
    "#define DECLARE(name) static int name = 5\n#define EACH(i) for (int i = 0; i < 3; i++)\n"
    "#define FLAG_scale ,\n#define SECOND(a, b, ...) b\n#define PICK_(...) SECOND(__VA_ARGS__)\n"
    "#define IS_FLAG(x) PICK_(JOIN(FLAG_, x) 1, 0, 0)\n"
    "struct item { int key, slot; };\nstruct opaque;\n"
    "static inline int square(int x) { return x * x; }\n"
    "static inline int ticket(void) { static int issued; return ++issued; }\n"
    "static inline int length_of(const char *s) { return (int)__builtin_strlen(s); }\n";

static const char common_cxx_header[] =
    "inline int choose(int) { return 1; }\ninline int größe(int) { return 1; }\n"
    "namespace lib {\ninline int pick(int) { return 5; }\nconstexpr int width = 9;\n"
    "template <class T> int rank(const T &, long) { return 1; }\n"
    "template <class T> int ranked(const T &x) { return rank(x, 0); }\n"
    "template <class T> int weigh(const T &) { return 1; }\n"
    "template <class T> int weighed(const T &x) { return weigh(x); }\n"
    "template <class T> int compare(const T &, const T &, ...) { return 0; }\n"
    "template <class T> struct traits { static constexpr int size = sizeof(T); };\n"
    "template <class T> auto less(const T &a, int) -> decltype(a < a, 1) { return 1; }\n"
    "template <class T> int less(const T &, long) { return 2; }\n}\n"
    "template <class T> int rank(const T &, int) { return 7; }\n";

/* Each ends some headers. */
static const struct fragment header_endings[] = {
    { BOTH, "#pragma pack($p)\n", "" },
    { BOTH, "#pragma pack(push, $p)\nstruct wire { char a; long b; };\n#pragma pack(pop)\n", "" },
    { BOTH, "#pragma GCC diagnostic push\n#pragma pack($p)\n#pragma GCC diagnostic pop\n", "" },
    { BOTH, "#pragma pack(push, 1)\n#pragma pack(push, 2)\n#pragma pack(pop)\n", "" },
    { BOTH, "#pragma pack(push, outer, 2)\n#pragma pack(push, 1)\n#pragma pack(pop, outer)\n", "" },
    { BOTH, "PACK\n", "" },
    { BOTH, "#pragma GCC visibility push(hidden)\nint unseen(void);\n#pragma GCC visibility pop\n",
      "" },
    { BOTH, "#pragma GCC visibility push(hidden)\n", "" },
    { BOTH, "#ifndef __clang__\n#pragma GCC optimize(\"O0\")\n#endif\n", "" },
    { BOTH, "#pragma GCC diagnostic error \"-Wunused-variable\"\n", "" },
    { BOTH, "#pragma GCC diagnostic ignored \"-Wunused-variable\"\n", "" },
    { BOTH, "#pragma redefine_extname labs toupper\n", "" },
    { BOTH, "#pragma GCC poison tile\n", "" },
    { BOTH, "#undef QUIET\n#undef __linux__\n", "" },
    { BOTH, "enum { first_count = __COUNTER__ };\n", "" },
    { BOTH, "#define $a other_name\n", "" },
    { BOTH, "#define $a(x) ((x) + 1)\n", "" },
    { BOTH, "int $a(int);\n", "" },
    { BOTH, "struct fields { int $a, $b; };\n", "" },
    { BOTH, "static int spare(void) { return 1; }\n", "" },
    { BOTH, "static inline char narrow(void) { return 300; }\n", "" },
    { BOTH,
      "#undef MAIN\n#define MAIN main_file\nstatic const char main_file[] = TEXT(__BASE_FILE__);\n",
      "" },
    { CXX_ONLY,
      "#undef HERE\n#define HERE caller()\n"
      "inline const char *caller(const char *f = __builtin_FUNCTION()) { return f; }\n",
      "" },
    { CXX_ONLY,
      "namespace lib { template <class T> int weigh(T *) { return sizeof SIGNATURE; } }\n", "" },
    { CXX_ONLY, "using namespace lib;\n", "" },
};

/* The kind of code that a batch should take. */
static const struct fragment plain_fragments[] = {
    { BOTH, "static int $a(int x) { return x + $n; }", "sum += $a($e);" },
    { BOTH, "int $a(int x) { return x * $n; }", "sum += $a($e);" },
    { BOTH, "static int $a = $n;", "$a += $e; sum += $a;" },
    { BOTH, "static const int $a[] = { $n, $n, $n };", "sum += $a[1];" },
    { BOTH, "typedef struct $a { char c; long v; } $b;", "sum += sizeof($b) + $e;" },
    { BOTH, "enum $a { $b = $n, $c };", "sum += $b * $c;" },
    { BOTH, "typedef int $a __attribute__((vector_size(16)));",
      "$a v = { $n, 2, 3, 4 }; sum += (v + v)[0];" },
    { BOTH, "#define $a(x) ((x) * $n)", "sum += $a($e);" },
    { BOTH, "#define $a $n", "sum += $a;" },
    { BOTH, "#undef BASE\n#define BASE $n", "sum += BASE;" },
    { BOTH, "", "struct local { char c; int v; }; sum += sizeof(struct local);" },
    { BOTH, "", "\n#pragma GCC unroll 2\nfor (int i = 0; i < $n; i++) { sum += i; }" },
    { BOTH, "", "\n#ifdef $a\nsum += 1;\n#else\nsum += 2;\n#endif\n" },
    { BOTH, "", "\n#if defined QUIET || defined __linux__\nsum += 1;\n#endif\n" },
    { BOTH, "", "EACH(i) { sum += square(i + $e); }" },
    { BOTH, "", "sum += length_of(HERE) + __func__[0];" },
    { BOTH, "", "int unused; sum += $e;" },
    { BOTH, "", "struct item one = { $n, $n }; sum += one.key;" },
    { BOTH, "static __attribute__((noinline)) int $a(int x) { return x ^ $n; }", "sum += $a($e);" },
    { C_ONLY, "static int $a(int);\nstatic int $a(int x) { return x - $n; }", "sum += $a($e);" },
    { C_ONLY, "long a64l(const char *) __attribute__((const));", "sum += a64l(\"$n\");" },
    { CXX_ONLY, "template <class T> T $a(T x) { return x + $n; }", "sum += $a(1) + $a(2L);" },
    { CXX_ONLY, "template <int N> struct $a { static constexpr int n = N; };",
      "sum += $a<$n>::n;" },
    { CXX_ONLY, "static int $a(int) { return 1; }\nstatic int $a(double) { return 2; }",
      "sum += $a($n) + 3 * $a(0.5);" },
    { CXX_ONLY, "static int $a(const item &i) { return i.key + $n; }", "sum += $a(item{ 1, 2 });" },
    { CXX_ONLY, "struct $a { int v; };", "sum += lib::ranked($a{ 1 }) + lib::traits<$a>::size;" },
    { CXX_ONLY, "constexpr int $a = $n;\nusing $b = long;", "sum += $a + sizeof($b);" },
    { CXX_ONLY, "", "sum += lib::ranked([] {}) + [&] { return length_of(__func__); }();" },
    { CXX_ONLY, "", "using namespace lib; sum += pick(0) + width;" },
    { CXX_ONLY, "", "try { throw $n; } catch (int thrown) { sum += thrown; }" },
    { CXX_ONLY, "",
      "sum += lib::weighed(item{ 1, 2 }) + lib::less(item{ 1, 2 }, 0) + choose(0.5);" },
};

/* Code that could reach a neighbour, notice one, or notice a change of its names. */
static const struct fragment risky_fragments[] = {
    { BOTH, "static const int $a = $n;", "\n#ifdef $a\nsum += 1;\n#else\nsum += $a;\n#endif\n" },
    { BOTH, "static int $a(void) { return 1; }", "sum += sizeof TEXT($a) + $a();" },
    { BOTH, "static int $a = 1;", "int JOIN($a, _copy) = $a; sum += JOIN($a, _copy);" },
    { BOTH, "static int scale = 2;", "sum += IS_FLAG(scale) * 10 + scale;" },
    { BOTH, "DECLARE($a);", "sum += $a++;" },
    { BOTH, "static int $a = 1, $b = 2;", "sum += $a + $b;" },
    { BOTH, "static int ($a) = $n;", "sum += $a;" },
    { BOTH, "static int $b(void) { return 3; }\nstatic int (*$a)(void) = $b;", "sum += $a();" },
    { BOTH, "struct outer { struct $a { char c[$n]; } inner; enum { $b = $n } e; };",
      "sum += sizeof(struct outer);" },
    { BOTH, "struct opaque { char c[$n]; };", "sum += sizeof(struct opaque);" },
    { BOTH, "", "sum += sizeof(struct opaque);" },
    { BOTH, "", "sum += sizeof($a);" },
    { BOTH, "static struct $a *$b;", "sum += !$b;" },
    { BOTH, "#pragma pack($p)", "struct local { char c; long v; }; sum += sizeof(struct local);" },
    { BOTH, "PACK", "struct local { char c; long v; }; sum += sizeof(struct local);" },
    { BOTH, "RESTORE", "sum += LEVEL;" },
    { BOTH, "#pragma pop_macro(\"LEVEL\")", "sum += LEVEL;" },
    { BOTH, "#define OPEN {\n#define CLOSE }\nstatic int $a(void) OPEN return $n; CLOSE",
      "sum += $a();" },
    { BOTH, "#if BASE > 50\nstatic int $a = 1;\n#else\nstatic int $b = 2;\n#endif", "sum += $a;" },
    { BOTH, "", "sum += NEXT + sizeof TEXT(NEXT);" },
    { BOTH, "", "sum += sizeof MAIN + sizeof TEXT(MAIN) + DEPTH;" },
    { BOTH, "", "sum += sizeof SIGNATURE + length_of(__FUNCTION__) + sizeof TEXT(__func__);" },
    { BOTH, "", "char rows[2][sizeof __func__]; int i = 0; sum += sizeof rows[i++]; sum += i;" },
    { BOTH, "", "sum += ticket();" },
    { BOTH, "", "static int calls; sum += ++calls;" },
    { BOTH, "", "int n = $n; sum += __builtin_constant_p(n) * 0 + n;" },
    { BOTH, "static const int $a = 1;", "if (sum > $n)\n    sum++;\n    sum++;" },
    { BOTH, "static int $a;\n__attribute__((constructor)) static void $b(void) { $a = $n; }",
      "sum += $a;" },
    { BOTH, "static int aligned = 1;\nstruct $a { char c; } __attribute__((aligned(32)));",
      "sum += aligned + sizeof(struct $a);" },
    { BOTH, "__asm__(\".set shared_symbol, $n\");", "sum += 1;" },
    { BOTH, "__attribute__((weak)) int $a(int);", "sum += !$a;" },
    { BOTH, "", "extern int $a; sum += sizeof $a;" },
    { BOTH, "static int $a = $n;", "sum += $a == $a;" },
    { BOTH, "", "\n#if HAS(\"k0.c\") || HAS(\"k0.cc\")\nsum += 1;\n#endif\n" },
    { C_ONLY, "int $b(struct $a *p);\nint $b(struct $a *p) { return !p; }", "sum += $b(0);" },
    { C_ONLY, "int abs(int x) { return x + $n; }", "sum += abs(-3);" },
    { C_ONLY, "int step(void) { return $n; }", "sum += sizeof step();" },
    { C_ONLY, "", "double strange(const char *); sum += sizeof strange(\"1\");" },
    { C_ONLY, "", "sum += sizeof strange(\"1\");" },
    { C_ONLY, "", "int toupper(int) __asm__(\"tolower\"); sum += toupper(65 + sum % 2);" },
    { C_ONLY, "", "int toupper(int); sum += toupper(65 + sum % 2);" },
    { C_ONLY, "long a64l(const char *s) { return *s; }", "sum += sizeof a64l(\"$n\");" },
    { C_ONLY, "", "int ticket(void) __attribute__((const)); sum += sizeof ticket();" },
    { C_ONLY, "long labs(long);", "volatile long n = 97; sum += (&labs)(n);" },
    { CXX_ONLY, "int weigh(const item &) { return $n; }", "sum += lib::weighed(item{ 1, 2 });" },
    { CXX_ONLY, "extern \"C\" int weigh(const item &) { return $n; }",
      "sum += lib::weighed(item{ 1, 2 });" },
    { CXX_ONLY, "bool operator<(const item &a, const item &b) { return a.key < b.key; }",
      "sum += lib::less(item{ 1, 2 }, 0);" },
    { CXX_ONLY, "static int choose(double) { return $n; }",
      "sum += choose(0) * 10 + choose(0.5);" },
    { CXX_ONLY, "using namespace lib;", "sum += pick(0);" },
    { CXX_ONLY, "static int größe(double) { return $n; }", "sum += größe(0) * 10 + größe(0.5);" },
    { CXX_ONLY, "static union { int $a; char $b[$n]; };", "sum += sizeof $b;" },
    { CXX_ONLY, "struct $a { int n; $a() { n = sizeof HERE; } };", "sum += $a().n;" },
    { CXX_ONLY, "struct $a { static constexpr int n = $n; $a() { ticket(); } } $b;",
      "sum += ticket();" },
    { CXX_ONLY, "int $a;\nstruct $b { static int($a)() { return length_of(HERE); } };",
      "sum += ($b::$a)();" },
    { CXX_ONLY, "using lib::width;", "sum += width;" },
    { CXX_ONLY, "", "sum += width;" },
    { CXX_ONLY, "namespace lib { int pick(long) { return $n; } }", "sum += lib::pick(0L);" },
    { CXX_ONLY, "template <> struct lib::traits<item> { static constexpr int size = $n; };",
      "sum += lib::traits<item>::size;" },
    { CXX_ONLY, "", "sum += lib::traits<item>::size + lib::pick(0L);" },
    { CXX_ONLY, "struct $a { int v; };", "$a one{ 1 }; sum += lib::weighed(&one);" },
    { CXX_ONLY,
      "const int *begin(const item &i) { return &i.key; }\nconst int *end(const item &i) { return "
      "&i.key + 1; }",
      "for (int k : item{ $n, 2 }) { sum += k; }" },
    { CXX_ONLY, "static int $a = ticket();", "sum += $a;" },
    { CXX_ONLY, "static int $a(ticket());", "sum += $a;" },
    { CXX_ONLY, "struct $a { friend int weigh(const $a &) { return $n; } };",
      "sum += lib::weighed($a{});" },
    { CXX_ONLY, "extern \"C\" int $a(int) { return 1; }\nextern \"C\" int $a(long) { return 2; }",
      "sum += $a(1);" },
    { CXX_ONLY, "", "int choose(int = 4); sum += choose();" },
};

static const char *const expressions[] = {
    "$n",        "BASE",      "LEVEL",      "__LINE__", "(int)sizeof __FILE__",
    "TWICE($e)", "($e ^ $e)", "square($n)",
};

static const char *const names[] = {
    "helper", "scale",  "tile", "blend", "total", "ROWS",
    "table",  "pair_t", "gain", "shape", "fold",  "mix",
};

#define CHOOSE(random, array) ((array)[g_rand_int_range(random, 0, G_N_ELEMENTS(array))])

struct writer {
    GRand *random;
    bool is_cxx;
    unsigned first_name; /* the index of $a */
};

static void write_text(const struct writer *writer, GString *out, const char *text)
{
    for (; *text; text++) {
        if (*text != '$')
            g_string_append_c(out, *text);
        else if (*++text == 'n')
            g_string_append_printf(out, "%d", g_rand_int_range(writer->random, 1, 20));
        else if (*text == 'p')
            g_string_append_printf(out, "%d", 1 << g_rand_int_range(writer->random, 0, 3));
        else if (*text == 'e')
            write_text(writer, out, CHOOSE(writer->random, expressions));
        else
            g_string_append(out, names[(writer->first_name + *text - 'a') % G_N_ELEMENTS(names)]);
    }
}

static const struct fragment *choose_fragment(const struct writer *writer,
                                              const struct fragment *fragments, int count)
{
    for (;;) {
        const struct fragment *fragment = &fragments[g_rand_int_range(writer->random, 0, count)];
        if (fragment->language != (writer->is_cxx ? C_ONLY : CXX_ONLY))
            return fragment;
    }
}

#define CHOOSE_FRAGMENT(writer, array) choose_fragment(writer, array, G_N_ELEMENTS(array))

static struct writer writer_new(GRand *random, bool is_cxx)
{
    return (struct writer){ random, is_cxx, g_rand_int_range(random, 0, G_N_ELEMENTS(names)) };
}

char *random_header(GRand *random, bool is_cxx)
{
    struct writer writer = writer_new(random, is_cxx);
    GString *text = g_string_append(g_string_new(common_header), is_cxx ? common_cxx_header : "");
    while (g_rand_int_range(random, 0, 5) < 2)
        write_text(&writer, text, CHOOSE_FRAGMENT(&writer, header_endings)->declarations);
    return g_string_free(text, false);
}

char *random_includes(GRand *random, bool is_cxx)
{
    static const char *const c[] = {
        "",
        "",
        "#include <stdint.h>\n",
        "#include <math.h>\n",
        "#define NDEBUG\n#include <assert.h>\n",
    };
    static const char *const cxx[] = {
        "", "", "", "#include <cstdint>\n", "#include <utility>\n", "#include <cstring>\n",
    };
    return g_strdup(is_cxx ? CHOOSE(random, cxx) : CHOOSE(random, c));
}

char *random_body(GRand *random, bool is_cxx)
{
    struct writer writer = writer_new(random, is_cxx);
    GString *text = g_string_new(NULL);
    g_autoptr(GString) statements = g_string_new(NULL);
    for (int count = g_rand_int_range(random, 1, 5); count > 0; count--, writer.first_name += 3) {
        const struct fragment *fragment = g_rand_int_range(random, 0, 4) == 0
                                              ? CHOOSE_FRAGMENT(&writer, risky_fragments)
                                              : CHOOSE_FRAGMENT(&writer, plain_fragments);
        write_text(&writer, text, fragment->declarations);
        g_string_append_c(text, '\n');
        write_text(&writer, g_string_append(statements, "  sum *= 31;\n  {\n  "),
                   fragment->statements);
        g_string_append(statements, "\n  }\n");
    }
    g_string_append_printf(text,
                           "%sint " RANDOM_ENTRY "(void)\n{\n  unsigned sum = 1;\n%s"
                           "  return (int)(sum %% 1000000007);\n}\n",
                           is_cxx ? "extern \"C\" " : "", statements->str);
    return g_string_free(text, false);
}
