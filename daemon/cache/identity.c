#include "daemon/cache/identity.h"

#include <glib.h>

#include "proto/message.h"

typedef bool relation(const struct stat *a, const struct stat *b);

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

static bool has_same_time(const struct stat *a, const struct stat *b)
{
    return S_ISDIR(a->st_mode) || a->st_mtime == b->st_mtime;
}

static uint32_t first_related(relation *related, const struct stat *statuses, size_t index)
{
    uint32_t first = 0;
    while (!related(&statuses[first], &statuses[index]))
        first++;
    return first;
}

Pb__IdentityFact *identity_fact(char *const *paths, const struct stat *statuses, size_t count)
{
    Pb__IdentityFact *fact = message_new(&pb__identity_fact__descriptor);
    for (size_t i = 0; i < count; i++) {
        Pb__IdentityFact__Member *member = message_new(&pb__identity_fact__member__descriptor);
        member->path = g_strdup(paths[i]);
        member->same_file = first_related(is_same_file, statuses, i);
        member->same_time = first_related(has_same_time, statuses, i);
        MESSAGE_APPEND(fact, members, member);
    }
    return fact;
}

/* Of the two indices that differ, the lower names the path to which the relation has changed. */
static char *describe(const Pb__IdentityFact *fact, size_t index, uint32_t before, uint32_t now,
                      const char *relation_name)
{
    return g_strdup_printf("%s and %s %s %s", fact->members[MIN(before, now)]->path,
                           fact->members[index]->path, now < before ? "now" : "no longer",
                           relation_name);
}

char *identity_change(const Pb__IdentityFact *fact, int directory)
{
    g_autofree struct stat *statuses = g_new(struct stat, fact->n_members);
    for (size_t i = 0; i < fact->n_members; i++) {
        const Pb__IdentityFact__Member *member = fact->members[i];
        if (fstatat(directory, member->path, &statuses[i], 0) < 0)
            return g_strdup_printf("%s is gone", member->path);
        uint32_t same_file = first_related(is_same_file, statuses, i);
        uint32_t same_time = first_related(has_same_time, statuses, i);
        if (same_file != member->same_file)
            return describe(fact, i, member->same_file, same_file, "lead to one place");
        if (same_time != member->same_time)
            return describe(fact, i, member->same_time, same_time, "have one modification time");
    }
    return NULL;
}
