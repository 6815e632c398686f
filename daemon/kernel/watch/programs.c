#include "daemon/kernel/watch/programs.h"

#include <elf.h>
#include <fcntl.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"
#include "shared/io.h"
#include "shared/scope.h"

char *program_name(const char *program)
{
    g_autofree char *name = g_path_get_basename(program);
    char *dash = strrchr(name, '-');
    if (dash && g_ascii_isdigit(dash[1])) {
        *dash = '\0';
        dash = strrchr(name, '-');
    }
    return g_strdup(dash && !g_str_has_suffix(name, "lto-wrapper") ? dash + 1 : name);
}

enum driver driver_of(const Pb__Context *context, const char *program)
{
    g_autofree char *path = context_path(context, program);
    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    char magic[SELFMAG];
    if (!real || !io_read_exactly(fd, magic, sizeof magic) || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return DRIVER_OTHER;
    g_autofree char *name = program_name(real);
    if (IS_ONE_OF(name, "gcc", "g++"))
        return DRIVER_GCC;
    return IS_ONE_OF(name, "clang", "clang++") ? DRIVER_CLANG : DRIVER_OTHER;
}

enum role program_role(const char *program)
{
    g_autofree char *name = program_name(program);
    if (IS_ONE_OF(name, "gcc", "g++", "cc", "c++", "clang", "clang++"))
        return ROLE_DRIVER;
    if (IS_ONE_OF(name, "cc1", "cc1plus", "as", "collect2", "ld", "ld.bfd", "ld.gold", "ld.lld",
                  "lld", "mold", "gold", "lto-wrapper", "lto1", "objcopy", "nm", "strip"))
        return ROLE_TOOL;

    /* Only a toolchain's programs have a target before their names. */
    g_autofree char *whole = g_path_get_basename(program);
    if (IS_ONE_OF(whole, "sh", "dash", "bash", "ash"))
        return ROLE_SHELL;
    if (IS_ONE_OF(whole, "basename", "cat", "ccache", "cut", "date", "dirname", "echo", "env",
                  "expr", "flock", "grep", "head", "mkdir", "mktemp", "nice", "printf", "readlink",
                  "cp", "mv", "realpath", "rm", "sed", "seq", "sleep", "tail", "tee", "timeout",
                  "touch", "tr", "true", "wc"))
        return ROLE_HELPER;
    return ROLE_UNKNOWN;
}
