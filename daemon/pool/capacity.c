#include "daemon/pool/capacity.h"

#include <glib.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>

#define UNLIMITED UINT64_MAX

/* A number in a file: the first after `label`. */
struct field {
    const char *file;
    const char *label;
};

struct cgroup_files {
    struct field cpu_quota, cpu_period;
    struct field memory_limit, memory_used, active_cache, inactive_cache;
};

static const struct cgroup_files cgroup_v1 = {
    .cpu_quota = { "cpu.cfs_quota_us", "" },
    .cpu_period = { "cpu.cfs_period_us", "" },
    .memory_limit = { "memory.limit_in_bytes", "" },
    .memory_used = { "memory.usage_in_bytes", "" },
    .active_cache = { "memory.stat", "total_active_file " },
    .inactive_cache = { "memory.stat", "total_inactive_file " },
};

static const struct cgroup_files cgroup_v2 = {
    .cpu_quota = { "cpu.max", "" },
    .cpu_period = { "cpu.max", " " },
    .memory_limit = { "memory.max", "" },
    .memory_used = { "memory.current", "" },
    .active_cache = { "memory.stat", "\nactive_file " },
    .inactive_cache = { "memory.stat", "inactive_file " },
};

typedef uint64_t measure_fn(const char *directory, const struct cgroup_files *files);

/* "max" and "-1" give `otherwise`, as a missing file does. */
static uint64_t read_field(const char *directory, struct field field, uint64_t otherwise)
{
    g_autofree char *path = g_build_filename(directory, field.file, NULL);
    g_autofree char *text = NULL;
    char *label = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, field.label) : NULL;
    if (!label)
        return otherwise;
    const char *number = g_strchug(label + strlen(field.label));
    return g_ascii_isdigit(*number) ? g_ascii_strtoull(number, NULL, 10) : otherwise;
}

static uint64_t quota_in_cpus(const char *directory, const struct cgroup_files *files)
{
    uint64_t quota = read_field(directory, files->cpu_quota, 0);
    uint64_t period = quota ? read_field(directory, files->cpu_period, 0) : 0;
    return period ? (quota + period - 1) / period : UNLIMITED;
}

static uint64_t memory_headroom(const char *directory, const struct cgroup_files *files)
{
    uint64_t limit = read_field(directory, files->memory_limit, UNLIMITED);
    if (limit > INT64_MAX / 2) /* version 1 writes "no limit" as a huge number */
        return UNLIMITED;
    uint64_t room = limit + read_field(directory, files->active_cache, 0) +
                    read_field(directory, files->inactive_cache, 0);
    return room - MIN(room, read_field(directory, files->memory_used, 0));
}

/* A container may see only the top of its path mounted; the walk up reaches that too. */
static uint64_t least_along(const char *mount, const char *group, const struct cgroup_files *files,
                            measure_fn *measure)
{
    g_autofree char *directory = g_build_filename(mount, group, NULL);
    g_autofree char *parent = g_path_get_dirname(group);
    uint64_t here = measure(directory, files);
    if (g_str_equal(parent, group))
        return here;
    uint64_t above = least_along(mount, parent, files, measure);
    return MIN(here, above);
}

static uint64_t least_in_cgroups(const char *root, const char *controller, measure_fn *measure)
{
    g_autofree char *path = g_strconcat(root, "/proc/self/cgroup", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return UNLIMITED;

    uint64_t least = UNLIMITED;
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) columns = g_strsplit(*line, ":", 3); /* number, controllers, group */
        if (g_strv_length(columns) < 3)
            continue;
        g_auto(GStrv) controllers = g_strsplit(columns[1], ",", 0);
        bool unified = !controllers[0];
        if (!unified && !g_strv_contains((const char *const *)controllers, controller))
            continue;
        g_autofree char *mount = g_strconcat(root, "/sys/fs/cgroup/", columns[1], NULL);
        uint64_t found = least_along(mount, columns[2], unified ? &cgroup_v2 : &cgroup_v1, measure);
        least = MIN(least, found);
    }
    return least;
}

struct cpu_allowance capacity_cpus(const char *root)
{
    cpu_set_t sets[8]; /* one set holds only 1024 CPUs */
    unsigned affinity =
        sched_getaffinity(0, sizeof sets, sets) == 0 ? (unsigned)CPU_COUNT_S(sizeof sets, sets) : 1;
    uint64_t quota = least_in_cgroups(root, "cpu", quota_in_cpus);
    if (quota < affinity)
        return (struct cpu_allowance){ (unsigned)quota, "cgroup CPU quota" };
    return (struct cpu_allowance){ affinity, "CPU affinity" };
}

uint64_t capacity_free_memory(const char *root)
{
    g_autofree char *proc = g_strconcat(root, "/proc", NULL);
    struct field available_kib = { "meminfo", "MemAvailable:" };
    uint64_t on_host = read_field(proc, available_kib, UNLIMITED / 1024) * 1024;
    uint64_t in_cgroup = least_in_cgroups(root, "memory", memory_headroom);
    return MIN(on_host, in_cgroup);
}
