#include "daemon/cache/witness.h"

#include <fcntl.h>

#include "daemon/cache/context.h"
#include "daemon/cache/evidence.h"
#include "daemon/cache/evidence.pb-c.h"
#include "daemon/cache/fingerprint.h"
#include "daemon/cache/identity.h"
#include "proto/message.h"

/* What a path was when the build first asked. */
struct sighting {
    char *path;
    struct stat status;
    bool exists;
    bool is_link;
    bool settled;
    bool disregarded;
    bool asked; /* by the build, and not merely as the parent of something missing */
    bool read;
    bool resolved;
    bool compared; /* with others, by identity */
    struct fingerprint contents;
    char *real_path;
    char *target;
    char *status_digest;

    /* For a missing path, the nearest parent that exists, and whether its stamp covers the path:
     * it does not if a dangling link lies between them. */
    struct sighting *parent;
    bool covered;
};

struct witness {
    const Pb__Context *context;
    int directory;
    GPtrArray *sightings; /* in the order of first use, so that the source comes early */
    GHashTable *by_path;
    GHashTable *search_directories;
    GHashTable *commands;
    GHashTable *variables;
    bool needs_environment, needs_directory, needs_processor, needs_host;
    char *reason;
};

static void sighting_free(void *pointer)
{
    struct sighting *sighting = pointer;
    g_free(sighting->path);
    free(sighting->real_path);
    g_free(sighting->target);
    g_free(sighting->status_digest);
    g_free(sighting);
}

static GHashTable *string_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

struct witness *witness_new(const Pb__Context *context)
{
    struct witness *witness = g_new(struct witness, 1);
    *witness = (struct witness){
        .context = context,
        .directory = context_open_directory(context),
        .sightings = g_ptr_array_new_with_free_func(sighting_free),
        .by_path = g_hash_table_new(g_str_hash, g_str_equal),
        .search_directories = string_set_new(),
        .commands = string_set_new(),
        .variables = string_set_new(),
    };
    g_auto(GStrv) directories = g_strsplit(context_search_path(context), ":", -1);
    for (char **directory = directories; *directory; directory++) {
        g_autofree char *inside = g_build_filename(*directory, "name", NULL);
        g_hash_table_add(witness->search_directories, g_path_get_dirname(inside));
    }
    return witness;
}

void witness_free(struct witness *witness)
{
    release_fd(&witness->directory);
    g_hash_table_unref(witness->by_path);
    g_ptr_array_unref(witness->sightings);
    g_hash_table_unref(witness->search_directories);
    g_hash_table_unref(witness->commands);
    g_hash_table_unref(witness->variables);
    g_free(witness->reason);
    g_free(witness);
}

/* What precedes the last component, with its slash. Null for the root and the empty path. */
static char *parent_of(const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    if (length == 0)
        return NULL;
    while (length > 0 && path[length - 1] != '/')
        length--;
    return g_strndup(path, length);
}

static void examine(const struct witness *witness, struct sighting *sighting)
{
    /* A trailing slash would make even lstat follow a link. */
    g_autofree char *name = g_strdup(*sighting->path ? sighting->path : ".");
    for (size_t length = strlen(name); length > 1 && name[length - 1] == '/'; length--)
        name[length - 1] = '\0';

    struct stat *status = &sighting->status;
    sighting->exists = fstatat(witness->directory, name, status, AT_SYMLINK_NOFOLLOW) == 0;
    sighting->is_link = sighting->exists && S_ISLNK(status->st_mode);
    if (sighting->is_link)
        sighting->exists = fstatat(witness->directory, name, status, 0) == 0;
    if (g_str_has_suffix(sighting->path, "/") && !S_ISDIR(status->st_mode))
        sighting->exists = false;
    struct stamp stamp = stamp_of(status);
    sighting->settled = stamp_is_settled(&stamp);
}

/* Parents are examined first, so that a parent's stamp predates what is said of its children. */
static struct sighting *sight(struct witness *witness, const char *path)
{
    struct sighting *sighting = g_hash_table_lookup(witness->by_path, path);
    if (sighting)
        return sighting;

    g_autofree char *parent_path = parent_of(path);
    struct sighting *parent = parent_path ? sight(witness, parent_path) : NULL;
    sighting = g_new0(struct sighting, 1);
    sighting->path = g_strdup(path);
    if (!parent || parent->exists)
        examine(witness, sighting);
    if (parent) {
        sighting->parent = parent->exists ? parent : parent->parent;
        sighting->covered = !sighting->is_link && (parent->exists || parent->covered);
    }
    g_ptr_array_add(witness->sightings, sighting);
    g_hash_table_insert(witness->by_path, sighting->path, sighting);
    return sighting;
}

static struct sighting *ask(struct witness *witness, const char *path)
{
    struct sighting *sighting = sight(witness, path);
    if (!sighting->asked) {
        g_autofree char *directory = g_path_get_dirname(path);
        if (g_hash_table_contains(witness->search_directories, directory))
            g_hash_table_add(witness->commands, g_path_get_basename(path));
    }
    sighting->asked = true;
    return sighting;
}

bool witness_look(struct witness *witness, const char *path)
{
    return ask(witness, path)->exists;
}

uint64_t witness_read(struct witness *witness, const char *path)
{
    struct sighting *sighting = ask(witness, path);
    if (!sighting->exists || sighting->read || sighting->disregarded)
        return 0;
    sighting->read = true;
    if (!S_ISREG(sighting->status.st_mode) && !S_ISDIR(sighting->status.st_mode))
        witness_give_up(witness, "%s is not a regular file", path);
    else if (!fingerprint_file(witness->directory, path, &sighting->status, &sighting->contents))
        witness_give_up(witness, "%s is unreadable, or changed during the build", path);
    return (uint64_t)sighting->status.st_size;
}

void witness_run(struct witness *witness, const char *path)
{
    witness_read(witness, path);
    struct sighting *sighting = sight(witness, path);
    if (sighting->exists && !sighting->real_path && *path == '/')
        sighting->real_path = realpath(path, NULL);
}

void witness_link(struct witness *witness, const char *path)
{
    struct sighting *sighting = sight(witness, path);
    if (!sighting->is_link || sighting->target)
        return;
    char target[PATH_MAX];
    ssize_t length = readlinkat(witness->directory, path, target, sizeof target);
    if (length > 0)
        sighting->target = g_strndup(target, (size_t)length);
}

void witness_resolve(struct witness *witness, const char *path)
{
    witness_link(witness, path);
    ask(witness, path)->resolved = true;
}

void witness_identity(struct witness *witness, const char *path)
{
    ask(witness, path)->compared = true;
}

void witness_status(struct witness *witness, const char *path)
{
    struct sighting *sighting = sight(witness, path);
    if (!sighting->status_digest)
        sighting->status_digest = g_strdup(fingerprint_status(witness->directory, path).text);
}

static bool has_changed(const struct witness *witness, const struct sighting *sighting)
{
    struct sighting now = { .path = sighting->path };
    examine(witness, &now);
    struct stamp before = stamp_of(&sighting->status), after = stamp_of(&now.status);
    return now.exists != sighting->exists ||
           (sighting->read && S_ISREG(now.status.st_mode) && !stamp_equal(&before, &after));
}

bool witness_sees_change(struct witness *witness, const char *path)
{
    const struct sighting *sighting = sight(witness, path);
    return has_changed(witness, sighting) ||
           (sighting->status_digest &&
            strcmp(sighting->status_digest, fingerprint_status(witness->directory, path).text) !=
                0);
}

void witness_disregard(struct witness *witness, const char *path)
{
    sight(witness, path)->disregarded = true;
}

void witness_variable(struct witness *witness, const char *name)
{
    g_hash_table_add(witness->variables, g_strdup(name));
}

void witness_environment(struct witness *witness)
{
    witness->needs_environment = true;
}

void witness_directory(struct witness *witness)
{
    witness->needs_directory = true;
}

void witness_processor(struct witness *witness)
{
    witness->needs_processor = true;
}

void witness_host(struct witness *witness)
{
    witness->needs_host = true;
}

void witness_give_up(struct witness *witness, const char *format, ...)
{
    if (witness->reason)
        return;
    va_list arguments;
    va_start(arguments, format);
    witness->reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

static ProtobufCBinaryData stamp_bytes(const struct sighting *sighting)
{
    struct stamp stamp = stamp_of(&sighting->status);
    return bytes_copy(&stamp, sizeof stamp);
}

/* Takes ownership of the value. */
static Pb__NamedFact *named_fact(const char *name, char *value)
{
    Pb__NamedFact *fact = message_new(&pb__named_fact__descriptor);
    fact->name = g_strdup(name);
    fact->value = value;
    return fact;
}

static Pb__FileFact *file_fact(const struct sighting *sighting)
{
    Pb__FileFact *fact = message_new(&pb__file_fact__descriptor);
    fact->kind = sighting->read ? PB__FILE_FACT__KIND__CONTENTS : PB__FILE_FACT__KIND__EXISTS;
    fact->path = g_strdup(sighting->path);
    fact->real_path = g_strdup(sighting->real_path);
    MESSAGE_SET(fact, mode, mode_of(&sighting->status));
    if (sighting->read)
        MESSAGE_SET(fact, digest, bytes_copy(&sighting->contents.digest, sizeof(struct digest)));
    if (sighting->contents.lasts)
        MESSAGE_SET(fact, stamp, stamp_bytes(sighting));
    return fact;
}

/* `groups` maps a parent to its fact. */
static void add_missing(Pb__Evidence *evidence, GHashTable *groups, const struct sighting *sighting)
{
    struct sighting *parent = sighting->parent;
    Pb__MissingFact *fact = g_hash_table_lookup(groups, parent);
    if (!fact) {
        fact = message_new(&pb__missing_fact__descriptor);
        fact->directory = g_strdup(parent ? parent->path : "");
        if (parent && parent->settled)
            MESSAGE_SET(fact, stamp, stamp_bytes(parent));
        MESSAGE_APPEND(evidence, missing, fact);
        g_hash_table_insert(groups, parent, fact);
    }
    if (!sighting->covered) {
        fact->has_stamp = false;
        fact->stamp.len = 0;
    }
    const char *name = sighting->path + strlen(fact->directory);
    size_t size = strlen(name) + 1;
    fact->names.data = g_realloc(fact->names.data, fact->names.len + size);
    memcpy(fact->names.data + fact->names.len, name, size);
    fact->names.len += size;
}

/* Spelled without a final "/" or "/.". */
static char *bare_directory(const char *path)
{
    size_t length = strlen(path) - g_str_has_suffix(path, "/.");
    while (length > 0 && path[length - 1] == '/')
        length--;
    return g_strndup(path, length);
}

/* Those that hold a file that was read. That they exist needs no fact, nor a stat on each hit. */
static GHashTable *implied_directories(const struct witness *witness)
{
    GHashTable *implied = string_set_new();
    for (size_t i = 0; i < witness->sightings->len; i++) {
        const struct sighting *sighting = witness->sightings->pdata[i];
        if (!sighting->read || sighting->disregarded)
            continue;
        const struct sighting *parent = sighting->parent;
        while (parent && g_hash_table_add(implied, bare_directory(parent->path)))
            parent = parent->parent;
    }
    return implied;
}

static bool is_implied(GHashTable *implied, const struct sighting *sighting)
{
    if (sighting->read || !S_ISDIR(sighting->status.st_mode))
        return false;
    g_autofree char *directory = bare_directory(sighting->path);
    return g_hash_table_contains(implied, directory);
}

static void add_paths(const struct witness *witness, Pb__Evidence *evidence)
{
    g_autoptr(GHashTable) implied = implied_directories(witness);
    g_autoptr(GHashTable) groups = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < witness->sightings->len; i++) {
        const struct sighting *sighting = witness->sightings->pdata[i];
        if (sighting->disregarded)
            continue;
        if (sighting->target || (sighting->resolved && sighting->exists))
            MESSAGE_APPEND(evidence, links, named_fact(sighting->path, g_strdup(sighting->target)));
        if (sighting->status_digest)
            MESSAGE_APPEND(evidence, statuses,
                           named_fact(sighting->path, g_strdup(sighting->status_digest)));
        if (sighting->asked && !sighting->exists)
            add_missing(evidence, groups, sighting);
        else if (sighting->asked && !is_implied(implied, sighting))
            MESSAGE_APPEND(evidence, files, file_fact(sighting));
    }
}

/* Paths can be taken for one only if they are directories, or have the same contents. */
static const struct digest *identity_class(const struct sighting *sighting)
{
    static const struct digest directories;
    if (!sighting->compared || !sighting->exists || sighting->disregarded)
        return NULL;
    if (S_ISDIR(sighting->status.st_mode))
        return &directories;
    return sighting->read && sighting->status.st_size > 0 ? &sighting->contents.digest : NULL;
}

static void add_identity(Pb__Evidence *evidence, const GPtrArray *members)
{
    g_autofree char **paths = g_new(char *, members->len);
    g_autofree struct stat *statuses = g_new(struct stat, members->len);
    for (size_t i = 0; i < members->len; i++) {
        const struct sighting *sighting = members->pdata[i];
        paths[i] = sighting->path;
        statuses[i] = sighting->status;
    }
    MESSAGE_APPEND(evidence, identities, identity_fact(paths, statuses, members->len));
}

static void add_identities(const struct witness *witness, Pb__Evidence *evidence)
{
    g_autoptr(GHashTable) classes =
        g_hash_table_new_full(digest_hash, digest_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    for (size_t i = 0; i < witness->sightings->len; i++) {
        struct sighting *sighting = witness->sightings->pdata[i];
        const struct digest *class = identity_class(sighting);
        if (!class)
            continue;
        if (!g_hash_table_contains(classes, class))
            g_hash_table_insert(classes, (void *)class, g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(classes, class), sighting);
    }
    GHashTableIter each;
    g_hash_table_iter_init(&each, classes);
    for (void *members; g_hash_table_iter_next(&each, NULL, &members);) {
        if (((GPtrArray *)members)->len > 1)
            add_identity(evidence, members);
    }
}

static void add_surroundings(const struct witness *witness, Pb__Evidence *evidence)
{
    const Pb__Context *context = witness->context;
    GHashTableIter names;
    void *name;
    for (g_hash_table_iter_init(&names, witness->variables);
         g_hash_table_iter_next(&names, &name, NULL);) {
        char *value = g_strdup(context_variable_digest(context, name).text);
        MESSAGE_APPEND(evidence, variables, named_fact(name, value));
    }
    for (g_hash_table_iter_init(&names, witness->commands);
         g_hash_table_iter_next(&names, &name, NULL);)
        MESSAGE_APPEND(evidence, commands, named_fact(name, context_find_command(context, name)));

    evidence->search_path = g_strdup(context_search_path(context));
    if (witness->needs_environment)
        evidence->environment = g_strdup(context_environment_digest(context).text);
    if (witness->needs_directory)
        evidence->directory = g_strdup(context_directory(context));
    if (witness->needs_processor)
        evidence->processor = g_strdup(fingerprint_processor().text);
    if (witness->needs_host)
        evidence->host = g_strdup(fingerprint_host().text);
    if (witness->directory < 0)
        MESSAGE_SET(evidence, without_directory, true);
}

/* Equal contents are not enough here: a file may have been changed, read, and changed back. */
static void check_untouched(struct witness *witness)
{
    for (size_t i = 0; i < witness->sightings->len; i++) {
        const struct sighting *sighting = witness->sightings->pdata[i];
        if (sighting->read && !sighting->disregarded && has_changed(witness, sighting))
            witness_give_up(witness, "%s changed during the build", sighting->path);
    }
}

void witness_finish(struct witness *witness, Pb__Entry *entry)
{
    AUTO_MESSAGE Pb__Evidence *evidence = message_new(&pb__evidence__descriptor);
    add_paths(witness, evidence);
    add_identities(witness, evidence);
    add_surroundings(witness, evidence);
    MESSAGE_APPEND(entry, evidence, message_pack(evidence));

    check_untouched(witness);
    g_autofree char *change =
        evidence_change(entry->evidence[entry->n_evidence - 1], witness->context);
    if (change)
        witness_give_up(witness, "during the build, %s", change);
    if (!entry->uncached_reason)
        entry->uncached_reason = g_strdup(witness->reason);
}
