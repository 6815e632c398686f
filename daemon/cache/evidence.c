#include "daemon/cache/evidence.h"

#include <fcntl.h>
#include <glib.h>

#include "daemon/cache/context.h"
#include "daemon/cache/evidence.pb-c.h"
#include "daemon/cache/fingerprint.h"
#include "daemon/cache/identity.h"
#include "proto/message.h"

/* Each function named *_change returns null if its facts hold, or else a sentence. */

static bool bytes_are(ProtobufCBinaryData bytes, const void *data, size_t size)
{
    return bytes.len == size && memcmp(bytes.data, data, size) == 0;
}

static bool stamp_matches(ProtobufCBinaryData recorded, const struct stat *status)
{
    struct stamp stamp = stamp_of(status);
    return bytes_are(recorded, &stamp, sizeof stamp);
}

static char *contents_change(const Pb__FileFact *fact, int directory, const struct stat *status)
{
    struct fingerprint now;
    struct digest old = { 0 };
    if (!fingerprint_file(directory, fact->path, status, &now))
        return g_strdup_printf("%s cannot be read", fact->path);
    if (bytes_are(fact->digest, &now.digest, sizeof now.digest))
        return NULL;
    if (fact->digest.len == sizeof old)
        memcpy(&old, fact->digest.data, sizeof old);
    return g_strdup_printf("%s changed (contents %.8s, now %.8s)", fact->path,
                           digest_text(&old).text, digest_text(&now.digest).text);
}

static char *file_change(const Pb__FileFact *fact, int directory)
{
    struct stat status;
    if (fstatat(directory, fact->path, &status, 0) < 0)
        return g_strdup_printf("%s is gone", fact->path);
    if (stamp_matches(fact->stamp, &status))
        return NULL;
    if (mode_of(&status) != fact->mode)
        return g_strdup_printf("%s changed its type or mode", fact->path);
    if (fact->real_path) {
        AUTO_FREE char *real_path = realpath(fact->path, NULL);
        if (g_strcmp0(real_path, fact->real_path) != 0)
            return g_strdup_printf("%s led to %s, now to %s", fact->path, fact->real_path,
                                   real_path ? real_path : "nothing");
    }
    return fact->kind == PB__FILE_FACT__KIND__CONTENTS ? contents_change(fact, directory, &status)
                                                       : NULL;
}

/* As opposed to a failure, such as a want of memory, that says nothing of the path. */
static bool means_missing(int error)
{
    return error == ENOENT || error == ENOTDIR || error == EACCES || error == ELOOP ||
           error == ENAMETOOLONG || error == EBADF;
}

static char *missing_change(const Pb__MissingFact *fact, int directory)
{
    struct stat status;
    bool has_parent = fstatat(directory, *fact->directory ? fact->directory : ".", &status, 0) == 0;
    if (has_parent ? stamp_matches(fact->stamp, &status) : means_missing(errno))
        return NULL;

    const char *names = (const char *)fact->names.data;
    for (size_t at = 0, length; at < fact->names.len; at += length + 1) {
        length = strnlen(names + at, fact->names.len - at);
        g_autofree char *path = g_strdup_printf("%s%.*s", fact->directory, (int)length, names + at);
        if (fstatat(directory, path, &status, 0) == 0)
            return g_strdup_printf("%s was looked for and missing, and now exists", path);
        if (!means_missing(errno))
            return g_strdup_printf("%s cannot be looked for: %s", path, g_strerror(errno));
    }
    return NULL;
}

static char *link_change(const Pb__NamedFact *fact, int directory)
{
    char target[PATH_MAX] = "";
    bool is_link = readlinkat(directory, fact->name, target, sizeof target - 1) > 0;
    if (g_strcmp0(is_link ? target : NULL, fact->value) == 0)
        return NULL;
    if (!fact->value)
        return g_strdup_printf("%s is now a link to %s", fact->name, target);
    return g_strdup_printf("%s was a link to %s, now to %s", fact->name, fact->value,
                           is_link ? target : "nothing");
}

static char *status_change(const Pb__NamedFact *fact, int directory)
{
    if (g_strcmp0(fact->value, fingerprint_status(directory, fact->name).text) == 0)
        return NULL;
    return g_strdup_printf("the size, times, mode or owner of %s changed, which a wrapper may test",
                           fact->name);
}

static char *variable_change(const Pb__NamedFact *fact, const Pb__Context *context)
{
    struct digest_text now = context_variable_digest(context, fact->name);
    if (g_strcmp0(fact->value, now.text) == 0)
        return NULL;
    return g_strdup_printf("variable %s, which the compiler may read, %s", fact->name,
                           *now.text ? "has another value" : "is no longer set");
}

static char *command_change(const Pb__NamedFact *fact, const Pb__Context *context)
{
    g_autofree char *now = context_find_command(context, fact->name);
    if (g_strcmp0(now, fact->value) == 0)
        return NULL;
    return g_strdup_printf("%s on PATH was %s, now %s", fact->name,
                           fact->value ? fact->value : "missing", now ? now : "missing");
}

static char *surroundings_change(const Pb__Evidence *evidence, const Pb__Context *context)
{
    if (evidence->directory && strcmp(evidence->directory, context_directory(context)) != 0)
        return g_strdup_printf("the result depends on the directory, which was %s, now %s",
                               evidence->directory, context_directory(context));
    if (evidence->processor && strcmp(evidence->processor, fingerprint_processor().text) != 0)
        return g_strdup("it was built for the native features of another processor");
    if (evidence->host && strcmp(evidence->host, fingerprint_host().text) != 0)
        return g_strdup("it was built on another host, by a wrapper that may ask which");
    if (evidence->environment &&
        strcmp(evidence->environment, context_environment_digest(context).text) != 0)
        return g_strdup("the environment changed, and this compiler may read any of it");

    char *change = NULL;
    for (size_t i = 0; !change && i < evidence->n_variables; i++)
        change = variable_change(evidence->variables[i], context);
    if (g_strcmp0(evidence->search_path, context_search_path(context)) != 0) {
        for (size_t i = 0; !change && i < evidence->n_commands; i++)
            change = command_change(evidence->commands[i], context);
    }
    return change;
}

char *evidence_change(ProtobufCBinaryData piece, const Pb__Context *context)
{
    AUTO_MESSAGE Pb__Evidence *evidence = message_unpack(&pb__evidence__descriptor, piece);
    if (!evidence)
        return g_strdup("the entry's evidence is damaged");

    AUTO_CLOSE int directory = context_open_directory(context);
    if (directory < 0 && context_has_directory(context))
        return g_strdup("the daemon could not open the job's directory");
    if (evidence->without_directory != (directory < 0))
        return g_strdup("only one of the two jobs has a directory that can be entered");
    char *change = surroundings_change(evidence, context);
    for (size_t i = 0; !change && i < evidence->n_files; i++)
        change = file_change(evidence->files[i], directory);
    for (size_t i = 0; !change && i < evidence->n_links; i++)
        change = link_change(evidence->links[i], directory);
    for (size_t i = 0; !change && i < evidence->n_missing; i++)
        change = missing_change(evidence->missing[i], directory);
    for (size_t i = 0; !change && i < evidence->n_identities; i++)
        change = identity_change(evidence->identities[i], directory);
    for (size_t i = 0; !change && i < evidence->n_statuses; i++)
        change = status_change(evidence->statuses[i], directory);
    return change;
}

bool evidence_holds(const Pb__Entry *entry, const Pb__Context *context, char **change)
{
    for (size_t i = 0; i < entry->n_evidence; i++) {
        char *found = evidence_change(entry->evidence[i], context);
        if (found) {
            *change = found;
            return false;
        }
    }
    return true;
}
