#include "daemon/pool/process_tree.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void append_children(GArray *pids, pid_t parent)
{
    g_autofree char *tasks = g_strdup_printf("/proc/%d/task", (int)parent);
    g_autoptr(GDir) threads = g_dir_open(tasks, 0, NULL);
    for (const char *thread; threads && (thread = g_dir_read_name(threads));) {
        g_autofree char *path = g_build_filename(tasks, thread, "children", NULL);
        g_autofree char *text = NULL;
        if (!g_file_get_contents(path, &text, NULL, NULL))
            continue;
        char *rest = text;
        for (pid_t pid; (pid = (pid_t)strtol(rest, &rest, 10)) > 0;)
            g_array_append_val(pids, pid);
    }
}

static GArray *list_tree(pid_t root)
{
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_array_append_val(pids, root);
    for (unsigned i = 0; i < pids->len; i++)
        append_children(pids, g_array_index(pids, pid_t, i));
    return pids;
}

static uint64_t anonymous_memory(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/statm", (int)pid);
    g_autofree char *text = NULL;
    unsigned long resident, shared;
    if (!g_file_get_contents(path, &text, NULL, NULL) ||
        sscanf(text, "%*u %lu %lu", &resident, &shared) != 2 || resident < shared)
        return 0;
    return (uint64_t)(resident - shared) * (uint64_t)getpagesize();
}

uint64_t process_tree_memory(pid_t root)
{
    g_autoptr(GArray) pids = list_tree(root);
    uint64_t total = 0;
    for (unsigned i = 0; i < pids->len; i++)
        total += anonymous_memory(g_array_index(pids, pid_t, i));
    return total;
}

/* What is forked during the walk is orphaned by it, and so is found by the next. */
static void kill_tree(pid_t root)
{
    g_autoptr(GArray) pids = list_tree(root);
    for (unsigned i = 0; i < pids->len; i++)
        kill(g_array_index(pids, pid_t, i), SIGKILL);
}

bool process_kill_children(GHashTable *spared)
{
    g_autoptr(GArray) children = g_array_new(FALSE, FALSE, sizeof(pid_t));
    append_children(children, getpid());
    bool any = false;
    for (unsigned i = 0; i < children->len; i++) {
        pid_t child = g_array_index(children, pid_t, i);
        if (!spared || !g_hash_table_contains(spared, GINT_TO_POINTER(child))) {
            kill_tree(child);
            any = true;
        }
    }
    return any;
}

void process_end_descendants(void)
{
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped > 0)
            continue;
        if (!process_kill_children(NULL))
            return;
        wait(NULL);
    }
}

char *process_describe_end(int wait_status)
{
    if (WIFSIGNALED(wait_status))
        return g_strdup_printf("was killed by signal %d (%s)", WTERMSIG(wait_status),
                               g_strsignal(WTERMSIG(wait_status)));
    return g_strdup_printf("exited with status %d", WEXITSTATUS(wait_status));
}

bool process_is_stopped(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", (int)pid);
    g_autofree char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) && strstr(text, "\nState:\tT");
}
