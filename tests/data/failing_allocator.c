/* Preloaded, it fails allocation number COMPILED_TEST_FAIL_FIRST and those up to
 * COMPILED_TEST_FAIL_LAST, counting from the program's start, and says so on standard error. */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static long first, last;
static atomic_long calls;

static long setting(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* A preloaded library's constructor runs after those of the program's own libraries. */
__attribute__((constructor)) static void arm(void)
{
    unsetenv("LD_PRELOAD"); /* or the jobs' compilers would get it */
    calls = 0;
    first = setting("COMPILED_TEST_FAIL_FIRST");
    last = setting("COMPILED_TEST_FAIL_LAST");
}

static bool fails(void)
{
    static const char notice[] = "[an allocation fails]\n";
    long call = ++calls;
    if (call < first || call > last)
        return false;
    if (call == first && write(STDERR_FILENO, notice, sizeof notice - 1) < 0)
        abort();
    errno = ENOMEM;
    return true;
}

EXPORTED void *malloc(size_t size)
{
    return fails() ? NULL : real_malloc(size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    return fails() ? NULL : real_calloc(nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    return fails() ? NULL : real_realloc(ptr, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : real_memalign(alignment, size);
}
