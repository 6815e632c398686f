/* Changes that leave a file's contents, or its times, as they were. */
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/support/kernels.h"

#define RETURNS_V "int value(void) { return V; }\n"

static void run(struct sandbox *box, const char *commands)
{
    assert_exits(sandbox_run(box, "sh", "-ec", commands, NULL), 0);
}

/* Returns the value, which is the plain compiler's. */
static int value_after(struct sandbox *box, compiled_kernel kernel, const char *commands)
{
    run(box, commands);
    int expected;
    assert_exits(kernel_build_directly(box, kernel, &expected), 0);
    assert_int_equal(kernel_value(kernel_compile(box, kernel)), expected);
    assert_hit(box, kernel, expected);
    return expected;
}

static void a_header_under_two_names_is_read_as_often_as_the_compiler_reads_it(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "a.h", "#pragma once\n+ 1\n");
    sandbox_write(box, "k.c",
                  "int value(void) { return\n#include \"a.h\"\n#include \"b.h\"\n; }\n");
    compiled_kernel kernel = { .path = "k.c" };
    assert_int_equal(value_after(box, kernel, "ln -s a.h b.h"), 1);
    assert_int_equal(value_after(box, kernel, "rm b.h; cp a.h b.h; touch -d 2001-01-01 b.h"), 2);
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "a.h and ");

    /* One file to gcc, and two to clang. */
    value_after(box, kernel, "touch -r a.h b.h");
    assert_int_equal(value_after(box, kernel, "ln -f a.h b.h"), 1);

    run(box, "mkdir copy; cp -a k.c a.h b.h copy; touch -d 2002-02-02 copy/a.h");
    assert_return_code(chdir("copy"), errno);
    assert_hit(box, kernel, 1);
}

/* An -I directory that is also a system directory is searched in the latter's place. */
static void a_directory_under_two_names_is_searched_once(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "k.c", "#include <v.h>\n" RETURNS_V);
    sandbox_write(box, "user/v.h", "#define V 1\n");
    sandbox_write(box, "system/v.h", "#define V 2\n");
    compiled_kernel kernel = { .path = "k.c",
                               .flags = WORDS("-Ifirst", "-Iuser", "-isystem", "system") };
    assert_int_equal(value_after(box, kernel, "cp -r system first"), 2);
    assert_int_equal(value_after(box, kernel, "rm -r first; ln -s system first"), 1);

    kernel.path = sandbox_path(box, "k.c");
    kernel.flags = WORDS("-I.", "-I../user", "-isystem", sandbox_path(box, "system"));
    assert_return_code(chdir("system"), errno);
    assert_int_equal(value_after(box, kernel, "cp -r . ../copy"), 1);
    assert_return_code(chdir("../copy"), errno);
    assert_int_equal(value_after(box, kernel, ":"), 2);
}

/* A file whose one digit, 0 in the text, is written through a mapping. */
struct mapped {
    char *bytes;
    size_t size, digit;
};

static void set_digit(struct mapped file, int digit)
{
    file.bytes[file.digit] = (char)('0' + digit);
}

static struct mapped map_file(const char *path, const char *text)
{
    struct mapped file = { .size = strlen(text), .digit = strcspn(text, "0") };
    assert_true(g_file_set_contents(path, text, -1, NULL));
    int fd = open(path, O_RDWR | O_CLOEXEC);
    file.bytes = mmap(NULL, file.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(file.bytes, MAP_FAILED);
    close(fd);
    set_digit(file, 1);
    return file;
}

static void remove_file(void *path)
{
    unlink(path);
}

/* Only the first write to a page sets the file's time. */
static void a_write_through_a_mapping_is_a_miss(void **state)
{
    struct sandbox *box = *state;
    char *in_memory = (char *)sandbox_printf(box, "/dev/shm/compiled-test-%d.h", (int)getpid());
    sandbox_own(box, in_memory, remove_file);
    const struct mapped files[] = {
        map_file("v.h", "#define V 0\n"),
        map_file(in_memory, "#define V 0\n"),
        map_file("large.c",
                 sandbox_printf(box, "/*%300000s*/ int value(void) { return 0; }\n", "")),
        map_file("blob", "0\n"),
    };
    const compiled_kernel kernels[] = {
        { .source = "#include \"v.h\"\n" RETURNS_V },
        { .source = RETURNS_V, .flags = WORDS("-include", in_memory) },
        { .path = "large.c" },
        { .source = "__asm__(\".data\\nblob: .incbin \\\"blob\\\"\\n.text\");\n"
                    "extern char blob[] __attribute__((visibility(\"hidden\")));\n"
                    "int value(void) { return blob[0] - '0'; }\n" },
    };

    /* Stamps are trusted only for files that have been left alone for two seconds. */
    g_usleep(2100 * US_PER_MS);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        assert_miss(box, kernels[i], 1);
        set_digit(files[i], 2);
        assert_miss(box, kernels[i], 2);
        munmap(files[i].bytes, files[i].size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(a_header_under_two_names_is_read_as_often_as_the_compiler_reads_it),
        compiler_test(a_directory_under_two_names_is_searched_once),
        gcc_test(a_write_through_a_mapping_is_a_miss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
