/* Usage: replay IMAGE SCRIPT. Calls kernels that are linked into it, on buffers in the image.
 *
 * The script has the image's size, the page size and a list of pages to protect. Then, for each
 * call: a symbol, a step, the items, the scratch memory, a list of buffers and a list of scalars. A
 * list begins with its length. After a fault, prints the step and the fault. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

typedef int kernel(void *const *data, const long *scalars, long begin, long end, void *scratch);

static long next(FILE *script)
{
    long value = 0;
    fscanf(script, "%ld", &value);
    return value;
}

int main(int argc, char **argv)
{
    FILE *script = argc == 3 ? fopen(argv[2], "r") : NULL;
    if (!script)
        return 2;
    char *image =
        mmap(NULL, next(script), PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    long page = next(script);
    for (long left = next(script); left > 0; left--)
        mprotect(image + next(script), page, PROT_NONE);

    char symbol[256];
    while (fscanf(script, "%255s", symbol) == 1) {
        static void *data[1024];
        static long scalars[1024];
        long step = next(script), items = next(script);
        char *scratch = image + next(script);
        for (long i = 0, count = next(script); i < count; i++)
            data[i] = image + next(script);
        for (long i = 0, count = next(script); i < count; i++)
            scalars[i] = next(script);

        kernel *call = (kernel *)dlsym(RTLD_DEFAULT, symbol);
        long middle = items / 3;
        int fault = items > 0 ? call(data, scalars, middle, items, scratch) : 0;
        if (!fault && middle > 0)
            fault = call(data, scalars, 0, middle, scratch);
        if (fault)
            return printf("%ld %d", step, fault) < 0;
    }
    return 0;
}
