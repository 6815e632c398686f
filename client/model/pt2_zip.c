#include "client/model/pt2_zip.h"

#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "shared/memory.h"
#include "shared/scope.h"

enum {
    STORED = 0,
    ENCRYPTED_FLAG = 1,
    MIN_HEADER_SIZE = 46,
    MAX_DEFLATE_RATIO = 1032,
    INFLATED_PIECE = 1 << 30,
    CHECKED_PIECE = 128 << 10, /* stays in the CPU's cache between the read and the sum */
};

static bool damaged(const struct zip_entry *entry, const char *sign, struct error *err)
{
    return error_set(err, ERR_INPUT, "the file is damaged: %.300s %s", entry->name, sign);
}

static bool damaged_directory(struct error *err)
{
    return error_set(err, ERR_INPUT, "the file is damaged: its list of entries cannot be read");
}

static bool map_file(struct zip *zip, const char *path, struct error *err)
{
    struct stat status;
    if (!(zip->file = fopen(path, "rbe")) || fstat(fileno(zip->file), &status) != 0)
        return error_set_errno(err, "cannot open it");
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERR_INPUT, "it is not a regular file");
    if (status.st_size == 0)
        return error_set(err, ERR_INPUT, "the file is empty");
    void *mapping = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                         fileno(zip->file), 0);
    if (mapping == MAP_FAILED)
        return error_set_errno(err, "cannot map it");
    zip->mapping = mapping;
    zip->size = status.st_size;
    return true;
}

static void *lend_file(void *file, const void *path, int mode)
{
    (void)path, (void)mode;
    return file;
}

static int keep_file(void *opaque, void *file)
{
    (void)opaque, (void)file;
    return 0;
}

/* Headers are read through the stream: in the mapping, each would make the weights around it
 * resident. */
static bool open_reader(struct zip *zip, struct error *err)
{
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.zopen64_file = lend_file;
    functions.zclose_file = keep_file;
    functions.opaque = zip->file;
    if ((zip->reader = unzOpen2_64("", &functions)))
        return true;
    if (zip->size >= 2 && memcmp(zip->mapping, "PK", 2) == 0)
        return error_set(err, ERR_INPUT,
                         "the file is cut short or damaged: it has no list of entries");
    return error_set(err, ERR_INPUT, "it is not a zip file, as torch.export.save writes one");
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct zip_entry *)a)->name, ((const struct zip_entry *)b)->name);
}

/* `room` is what the earlier entries have left of the file. Entries that overlapped could stand
 * for any amount of data. */
static bool list_entry(struct zip *zip, uint64_t *room, struct error *err)
{
    unz_file_info64 info;
    char name[PATH_MAX] = "";
    struct zip_entry *entry = &zip->entries[zip->count];
    if (unzGetCurrentFileInfo64(zip->reader, &info, name, sizeof name - 1, NULL, 0, NULL, 0) !=
            UNZ_OK ||
        unzGetFilePos64(zip->reader, &entry->position) != UNZ_OK || info.compressed_size > *room)
        return damaged_directory(err);
    if (!allocated(entry->name = strdup(name), err))
        return false;
    *room -= info.compressed_size;
    entry->size = info.uncompressed_size;
    entry->crc = info.crc;
    zip->count++;
    return true;
}

static bool list_entries(struct zip *zip, struct error *err)
{
    unz_global_info64 info;
    if (unzGetGlobalInfo64(zip->reader, &info) != UNZ_OK ||
        info.number_entry > zip->size / MIN_HEADER_SIZE)
        return damaged_directory(err);
    if (!allocated(zip->entries = calloc(info.number_entry + 1, sizeof *zip->entries), err))
        return false;
    for (uint64_t room = zip->size; zip->count < info.number_entry;) {
        if ((zip->count == 0 ? unzGoToFirstFile : unzGoToNextFile)(zip->reader) != UNZ_OK)
            return damaged_directory(err);
        if (!list_entry(zip, &room, err))
            return false;
    }
    qsort(zip->entries, zip->count, sizeof *zip->entries, compare_entries);
    for (size_t i = 1; i < zip->count; i++) {
        if (compare_entries(&zip->entries[i - 1], &zip->entries[i]) == 0)
            return damaged(&zip->entries[i], "is in it twice", err);
    }
    return true;
}

struct zip *zip_open(const char *path, struct error *err)
{
    struct zip *zip = calloc(1, sizeof *zip);
    if (allocated(zip, err) && map_file(zip, path, err) && open_reader(zip, err) &&
        list_entries(zip, err))
        return zip;
    zip_free(zip);
    return NULL;
}

void zip_free(struct zip *zip)
{
    if (!zip)
        return;
    for (size_t i = 0; i < zip->count; i++) {
        free(zip->entries[i].name);
        if (zip->entries[i].is_copy)
            free(zip->entries[i].data);
    }
    if (zip->reader)
        unzClose(zip->reader);
    if (zip->mapping)
        munmap(zip->mapping, zip->size);
    if (zip->file)
        fclose(zip->file);
    free(zip->entries);
    free(zip);
}

struct zip_entry *zip_find(const struct zip *zip, const char *format, ...)
{
    char name[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof name)
        return NULL;
    return bsearch(&(struct zip_entry){ .name = name }, zip->entries, zip->count,
                   sizeof *zip->entries, compare_entries);
}

/* Minizip inflates it if need be, and compares its checksum. */
static bool copy_current(struct zip *zip, struct zip_entry *entry, struct error *err)
{
    AUTO_FREE char *copy = malloc(entry->size + 1);
    if (!allocated(copy, err))
        return false;
    for (uint64_t done = 0; done < entry->size;) {
        uint64_t left = entry->size - done;
        int count = unzReadCurrentFile(zip->reader, copy + done,
                                       left < INFLATED_PIECE ? left : INFLATED_PIECE);
        if (count <= 0)
            return damaged(entry, "cannot be inflated", err);
        done += count;
    }
    if (unzCloseCurrentFile(zip->reader) != UNZ_OK)
        return damaged(entry, "has the wrong checksum", err);
    entry->data = TAKE(copy);
    entry->is_copy = entry->is_checked = true;
    return true;
}

static bool load(struct zip *zip, struct zip_entry *entry, size_t alignment, struct error *err)
{
    unz_file_info64 info;
    if (unzGoToFilePos64(zip->reader, &entry->position) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip->reader, &info, NULL, 0, NULL, 0, NULL, 0) != UNZ_OK)
        return damaged_directory(err);
    bool stored = info.compression_method == STORED;
    if ((info.flag & ENCRYPTED_FLAG) || !(stored || info.compression_method == Z_DEFLATED))
        return error_set(err, ERR_INPUT,
                         "%.300s is encrypted, or compressed by a method other than deflate",
                         entry->name);
    if (unzOpenCurrentFile(zip->reader) != UNZ_OK)
        return damaged(entry, "has a bad header", err);

    entry->offset = unzGetCurrentFileZStreamPos64(zip->reader);
    if (entry->offset > zip->size || info.compressed_size > zip->size - entry->offset ||
        (stored ? entry->size != info.compressed_size
                : entry->size / MAX_DEFLATE_RATIO > info.compressed_size))
        return damaged(entry, "has the wrong size", err);
    if (!stored || entry->offset % alignment != 0)
        return copy_current(zip, entry, err);
    entry->data = zip->mapping + entry->offset;
    return true;
}

char *zip_map(struct zip *zip, struct zip_entry *entry, size_t alignment, struct error *err)
{
    if (!entry->data && !load(zip, entry, alignment, err))
        return NULL;
    if ((uintptr_t)entry->data % alignment == 0)
        return entry->data;
    damaged(entry, "holds elements of two sizes", err);
    return NULL;
}

const char *zip_read(struct zip *zip, struct zip_entry *entry, struct error *err)
{
    const char *data = zip_map(zip, entry, 1, err);
    if (!data || entry->is_checked)
        return data;
    entry->is_checked = crc32_z(0, (const Bytef *)data, entry->size) == entry->crc;
    return entry->is_checked || damaged(entry, "has the wrong checksum", err) ? data : NULL;
}

static bool check_stored(const struct zip *zip, const struct zip_entry *entry, Bytef *piece,
                         struct error *err)
{
    uLong crc = 0;
    for (uint64_t done = 0; done < entry->size;) {
        uint64_t left = entry->size - done;
        ssize_t count = pread(fileno(zip->file), piece, left < CHECKED_PIECE ? left : CHECKED_PIECE,
                              entry->offset + done);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return count == 0 ? damaged(entry, "is cut short", err)
                              : error_set_errno(err, "cannot read %.300s", entry->name);
        crc = crc32_z(crc, piece, count);
        done += count;
    }
    return crc == entry->crc || damaged(entry, "has the wrong checksum", err);
}

bool zip_check_mapped(const struct zip *zip, struct error *err)
{
    AUTO_FREE Bytef *piece = malloc(CHECKED_PIECE);
    bool sound = allocated(piece, err);
    for (size_t i = 0; sound && i < zip->count; i++) {
        const struct zip_entry *entry = &zip->entries[i];
        sound = !entry->data || entry->is_checked || check_stored(zip, entry, piece, err);
    }
    return sound;
}
