/* A shared object for libraries.py, so that Python's cost is no part of a library's time. */
#include <compiled.h>
#include <stddef.h>

typedef void routine(void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,
                     void *, void *, void *, void *, void *, void *, void *);

COMPILED_API void call_repeatedly(routine *call, void *const a[17], size_t repeats);

/* On x86-64 and AArch64, a routine that takes fewer pointers and integers ignores the rest. */
void call_repeatedly(routine *call, void *const a[17], size_t repeats)
{
    while (repeats-- > 0)
        call(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13],
             a[14], a[15], a[16]);
}
