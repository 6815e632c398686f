/* Watching processes, and waiting for things. */
#include "tests/support/support.h"

bool wait_a_moment(uint64_t began_us)
{
    uint64_t waited_us = clock_now_us() - began_us;
    g_usleep(CLAMP(waited_us / 4, 500, 20 * US_PER_MS));
    return waited_us < PATIENCE_MS * US_PER_MS;
}

/* Allocated: what follows `field` in a file of the process. Null if either is missing. */
static char *text_after(pid_t pid, const char *file, const char *field)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", (int)pid, file);
    g_autofree char *text = NULL;
    const char *found = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, field) : NULL;
    return found ? g_strchug(g_strdup(found + strlen(field))) : NULL;
}

long process_number(pid_t pid, const char *file, const char *field)
{
    g_autofree char *text = text_after(pid, file, field);
    return text ? strtol(text, NULL, 10) : 0;
}

bool process_is_alive(pid_t pid)
{
    g_autofree char *state = text_after(pid, "status", "State:");

    /* The first thread is a zombie while the others still hold the process's files. */
    return (state && state[0] != 'Z' && state[0] != 'X') ||
           process_number(pid, "status", "Threads:") > 1;
}

int process_count_descriptors(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd", (int)pid);
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    assert_non_null(directory);
    int count = 0;
    while (g_dir_read_name(directory))
        count++;
    return count;
}

struct kinship {
    pid_t pid, parent;
};

static GArray *list_processes(void)
{
    GArray *processes = g_array_new(false, false, sizeof(struct kinship));
    g_autoptr(GDir) directory = g_dir_open("/proc", 0, NULL);
    for (const char *name; (name = g_dir_read_name(directory));) {
        struct kinship process = { .pid = (pid_t)strtol(name, NULL, 10) };
        if (process.pid > 0) {
            process.parent = (pid_t)process_number(process.pid, "status", "PPid:");
            g_array_append_val(processes, process);
        }
    }
    return processes;
}

static void add_descendants(GArray *found, const GArray *processes, pid_t parent)
{
    for (unsigned i = 0; i < processes->len; i++) {
        struct kinship process = g_array_index(processes, struct kinship, i);
        if (process.parent == parent && process_is_alive(process.pid)) {
            g_array_append_val(found, process.pid);
            add_descendants(found, processes, process.pid);
        }
    }
}

GArray *process_descendants(pid_t pid)
{
    assert_true(pid > 0);
    g_autoptr(GArray) processes = list_processes();
    GArray *found = g_array_new(false, false, sizeof(pid_t));
    add_descendants(found, processes, pid);
    return found;
}

int process_count_descendants(pid_t pid)
{
    g_autoptr(GArray) descendants = process_descendants(pid);
    return (int)descendants->len;
}
