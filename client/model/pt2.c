/* Under one root folder, the archive has:
 *
 *     archive_format, archive_version, byteorder
 *     models/NAME.json                            the program
 *     data/weights/NAME_weights_config.json       the state dict; each storage is a file beside it
 *     data/constants/NAME_constants_config.json   the same, for constants and the other buffers */
#include "client/model/pt2.h"

#include <string.h>
#include <zlib.h>

#include "client/model/pt2_weights.h"
#include "client/model/pt2_zip.h"
#include "proto/exported.h"
#include "shared/memory.h"
#include "shared/scope.h"
#include "shared/units.h"

/* A program is mostly repeated stack traces. One longer than this is deflated, to fit a request. */
#define MAX_PLAIN_PROGRAM ((size_t)24 << 20)

static const char *after_prefix(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

/* The outermost entry with this name, in whatever folder. */
static const struct zip_entry *find_anywhere(const struct zip *zip, const char *name)
{
    const struct zip_entry *found = NULL;
    for (const struct zip_entry *entry = zip->entries; entry < zip->entries + zip->count; entry++) {
        const char *slash = strrchr(entry->name, '/');
        if (strcmp(slash ? slash + 1 : entry->name, name) == 0 &&
            (!found || strlen(entry->name) < strlen(found->name)))
            found = entry;
    }
    return found;
}

static bool refuse_legacy(struct error *err)
{
    return error_set(err, ERR_VERSION,
                     "an older PyTorch saved it, with its weights in a pickle; load it with "
                     "torch.export.load, and save it again");
}

/* With its slash; or empty, if the folder was zipped again from within. */
static char *find_root(const struct zip *zip, struct error *err)
{
    static const char marker[] = "archive_format";
    const struct zip_entry *entry = find_anywhere(zip, marker);
    char *root = entry ? strndup(entry->name, strlen(entry->name) - strlen(marker)) : NULL;
    if (entry)
        allocated(root, err);
    else if (find_anywhere(zip, "serialized_exported_program.json"))
        refuse_legacy(err);
    else if (find_anywhere(zip, "data.pkl"))
        error_set(err, ERR_INPUT,
                  "%s wrote it, so it holds no exported graph; save the model with "
                  "torch.export.save(torch.export.export(model, args), path)",
                  find_anywhere(zip, "constants.pkl") ? "torch.jit.save" : "torch.save");
    else
        error_set(err, ERR_INPUT, "this zip file is not one that torch.export.save writes");
    return root;
}

/* An entry that is absent has the value that PyTorch wrote before it had the entry. */
static bool check_word(struct zip *zip, const char *root, const char *name, const char *expected,
                       struct error *err)
{
    struct zip_entry *entry = zip_find(zip, "%s%s", root, name);
    const char *word = entry ? zip_read(zip, entry, err) : NULL;
    if (!word)
        return !entry;
    if (entry->size == strlen(expected) && memcmp(word, expected, entry->size) == 0)
        return true;
    return error_set(err, ERR_VERSION, "its %s is \"%.*s\", and this compiled reads only \"%s\"",
                     name, (int)(entry->size < 20 ? entry->size : 20), word, expected);
}

/* Sets `*name`, which the caller frees. */
static struct zip_entry *find_program(struct zip *zip, const char *root, char **name,
                                      struct error *err)
{
    static const char suffix[] = ".json";
    struct zip_entry *found = NULL;
    bool has_machine_code = false;
    for (struct zip_entry *entry = zip->entries; entry < zip->entries + zip->count; entry++) {
        const char *path = after_prefix(entry->name, root), *file = after_prefix(path, "models/");
        has_machine_code |= after_prefix(path, "data/aotinductor/") != NULL;
        if (!file || !ends_with(file, suffix))
            continue;
        int length = (int)(strlen(file) - strlen(suffix));
        if (found) {
            error_set(err, ERR_INPUT,
                      "it holds several models, such as %.100s and %.*s; save each in a file of "
                      "its own",
                      *name, length < 100 ? length : 100, file);
            return NULL;
        }
        if (!allocated(*name = strndup(file, length), err))
            return NULL;
        found = entry;
    }
    if (!found && has_machine_code)
        error_set(err, ERR_INPUT,
                  "it is an AOTInductor package, which holds machine code and no graph; save the "
                  "exported program with torch.export.save");
    else if (!found)
        error_set(err, ERR_INPUT, "it holds no exported program");
    return found;
}

/* `kind` is "weights" or "constants". */
static bool read_folder(struct pt2 *pt2, const char *root, const char *model, const char *kind,
                        struct error *err)
{
    AUTO_FREE char *folder = NULL;
    if (asprintf(&folder, "%sdata/%s/", root, kind) < 0) {
        folder = NULL;
        return error_no_memory(err);
    }
    if (zip_find(pt2->zip, "%s%s.pt", folder, model))
        return refuse_legacy(err);
    struct zip_entry *entry = zip_find(pt2->zip, "%s%s_%s_config.json", folder, model, kind);
    if (!entry)
        return error_set(err, ERR_INPUT, "the file lacks %.300s%.100s_%s_config.json", folder,
                         model, kind);
    const char *text = zip_read(pt2->zip, entry, err);
    if (!text)
        return false;

    json_error_t fault;
    json_auto_t *document = json_loadb(text, entry->size, JSON_REJECT_DUPLICATES, &fault);
    json_t *config = json_object_get(document, "config");
    if (!json_is_object(config))
        return error_set(err, ERR_INPUT, "%.300s: %s", entry->name,
                         document ? "it lacks \"config\"" : fault.text);
    return pt2_add_weights(pt2, folder, config, err);
}

static void replace_program(struct pt2 *pt2, void *data, size_t size)
{
    free(pt2->own_program);
    pt2->own_program = data;
    pt2->program = (ProtobufCBinaryData){ size, data };
}

/* The member goes after the opening brace, so that the program need not be parsed here. */
static bool add_shared_weights(struct pt2 *pt2, struct error *err)
{
    json_auto_t *groups = pt2_shared_weights(pt2, err);
    if (json_array_size(groups) == 0)
        return groups != NULL;
    const uint8_t *brace = memchr(pt2->program.data, '{', pt2->program.len);
    if (!brace)
        return error_set(err, ERR_INPUT, "its program is not JSON");

    json_auto_t *object = json_pack("{sO}", EXPORTED_SHARED_WEIGHTS, groups);
    size_t head = json_dumpb(object, NULL, 0, 0);
    size_t rest = pt2->program.data + pt2->program.len - (brace + 1);
    AUTO_FREE char *text = head > 0 ? malloc(head + rest) : NULL;
    if (!text || json_dumpb(object, text, head, 0) != head)
        return error_no_memory(err);
    text[head - 1] = ',';
    memcpy(text + head, brace + 1, rest);
    replace_program(pt2, TAKE(text), head + rest);
    return true;
}

static bool deflate_program(struct pt2 *pt2, struct error *err)
{
    enum {
        GZIP_WINDOW = MAX_WBITS + 16,
        MEMORY_LEVEL = 8
    };
    z_stream stream = { .next_in = pt2->program.data, .avail_in = pt2->program.len };
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return error_no_memory(err);
    stream.avail_out = deflateBound(&stream, pt2->program.len);
    AUTO_FREE Bytef *packed = stream.next_out = malloc(stream.avail_out);
    bool done = packed && deflate(&stream, Z_FINISH) == Z_STREAM_END;
    if (done)
        replace_program(pt2, TAKE(packed), stream.total_out);
    deflateEnd(&stream);
    return done || error_no_memory(err);
}

static bool read_program(struct pt2 *pt2, struct zip_entry *entry, struct error *err)
{
    if (entry->size > EXPORTED_MAX_SIZE)
        return error_set(err, ERR_LIMIT, "its program takes %s, and the limit is %s",
                         format_size(entry->size).text, format_size(EXPORTED_MAX_SIZE).text);
    pt2->program = (ProtobufCBinaryData){ entry->size, (uint8_t *)zip_read(pt2->zip, entry, err) };
    return pt2->program.data && add_shared_weights(pt2, err) &&
           (pt2->program.len <= MAX_PLAIN_PROGRAM || deflate_program(pt2, err));
}

static bool read_archive(struct pt2 *pt2, struct error *err)
{
    struct zip *zip = pt2->zip;
    AUTO_FREE char *root = find_root(zip, err);
    if (!root || !check_word(zip, root, "archive_format", "pt2", err) ||
        !check_word(zip, root, "archive_version", "0", err) ||
        !check_word(zip, root, "byteorder", "little", err))
        return false;
    AUTO_FREE char *model = NULL;
    struct zip_entry *program = find_program(zip, root, &model, err);
    return program && read_folder(pt2, root, model, "weights", err) &&
           read_folder(pt2, root, model, "constants", err) && read_program(pt2, program, err);
}

struct pt2 *pt2_open(const char *path, bool copies, struct error *err)
{
    struct pt2 *pt2 = calloc(1, sizeof *pt2);
    if (allocated(pt2, err) && allocated(pt2->path = strdup(path), err) &&
        (pt2->zip = zip_open(path, copies, err)) && read_archive(pt2, err))
        return pt2;
    error_prefix(err, "%s", path);
    pt2_free(pt2);
    return NULL;
}

bool pt2_check_weights(const struct pt2 *pt2, struct error *err)
{
    return zip_check_mapped(pt2->zip, err) || error_prefix(err, "%s", pt2->path);
}

void pt2_free(struct pt2 *pt2)
{
    if (!pt2)
        return;
    for (size_t i = 0; i < pt2->weight_count; i++) {
        free(pt2->weights[i].name);
        free(pt2->weights[i].tensor.shape);
    }
    zip_free(pt2->zip);
    free(pt2->weights);
    free(pt2->own_program);
    free(pt2->path);
    free(pt2);
}
