#include "client/lib/umask.h"

#include <fcntl.h>
#include <string.h>

#include "shared/scope.h"

/* umask() reads it only by changing it, which the program's other threads would feel. */
bool umask_read(uint32_t *mask)
{
    static const char label[] = "\nUmask:";
    char start[128] = ""; /* it is on the second line */
    AUTO_CLOSE int fd = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
    const char *line =
        fd >= 0 && read(fd, start, sizeof start - 1) > 0 ? strstr(start, label) : NULL;
    if (line)
        *mask = (uint32_t)strtoul(line + strlen(label), NULL, 8);
    return line != NULL;
}
