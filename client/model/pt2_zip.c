#include "client/model/pt2_zip.h"

#include <endian.h>
#include <limits.h>
#include <minizip/unzip.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "shared/memory.h"
#include "shared/scope.h"

enum {
    ENCRYPTED = -1, /* in place of a method */
    STORED = 0,
    ENCRYPTED_FLAG = 1,
    MAX_DEFLATE_RATIO = 1032,
    INFLATED_PIECE = 1 << 30,
    CHECKED_PIECE = 128 << 10, /* stays in the CPU's cache between the read and the sum */
};

/* From sections 4.3.7, 4.3.12 and 4.5.3 of PKWARE's APPNOTE.TXT. */
enum {
    LOCAL_SIZE = 30,
    LOCAL_NAME_LENGTH = 26,
    LOCAL_EXTRA_LENGTH = 28,
    RECORD_SIZE = 46,
    RECORD_PACKED_SIZE = 20,
    RECORD_PLAIN_SIZE = 24,
    RECORD_HEADER_OFFSET = 42,
    EXTRA_ZIP64 = 1,
};

static bool damaged(const struct zip_entry *entry, const char *sign, struct error *err)
{
    return error_set(err, ERR_INPUT, "the file is damaged: %.300s %s", entry->name, sign);
}

static bool damaged_directory(struct error *err)
{
    return error_set(err, ERR_INPUT,
                     "the file is cut short or damaged: its list of entries cannot be read");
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

static unzFile open_reader(const struct zip *zip, struct error *err)
{
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.zopen64_file = lend_file;
    functions.zclose_file = keep_file;
    functions.opaque = zip->file;
    unzFile reader = unzOpen2_64("", &functions);
    if (!reader && zip->size >= 2 && memcmp(zip->mapping, "PK", 2) == 0)
        damaged_directory(err);
    else if (!reader)
        error_set(err, ERR_INPUT, "it is not a zip file, as torch.export.save writes one");
    return reader;
}

static void close_reader(unzFile *reader)
{
    if (*reader)
        unzClose(*reader);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct zip_entry *)a)->name, ((const struct zip_entry *)b)->name);
}

static uint64_t little_endian(const char *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return le64toh(value);
}

/* A number that does not fit its field is in the zip64 block. Minizip 1.1, which Debian 12 has,
 * passes over that block on 64-bit hosts, so these three numbers are read here. */
static bool read_extent(const struct zip *zip, const unz_file_info64 *info, uint64_t position,
                        struct zip_entry *entry)
{
    if (position > zip->size ||
        RECORD_SIZE + info->size_filename + info->size_file_extra > zip->size - position)
        return false;
    const char *record = zip->mapping + position;
    const char *extra = record + RECORD_SIZE + info->size_filename;
    size_t at = 0, end = info->size_file_extra;
    while (at + 4 <= end && little_endian(extra + at, 2) != EXTRA_ZIP64)
        at += 4 + little_endian(extra + at + 2, 2);
    at += 4;

    static const int fields[] = { RECORD_PLAIN_SIZE, RECORD_PACKED_SIZE, RECORD_HEADER_OFFSET };
    uint64_t *numbers[] = { &entry->size, &entry->packed_size, &entry->header_offset };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if ((*numbers[i] = little_endian(record + fields[i], 4)) != UINT32_MAX)
            continue;
        if (at + 8 > end)
            return false;
        *numbers[i] = little_endian(extra + at, 8);
        at += 8;
    }
    return true;
}

/* `room` is what the earlier entries have left of the file. Entries that overlapped could stand
 * for any amount of data. */
static bool list_entry(struct zip *zip, unzFile reader, uint64_t *room, struct error *err)
{
    unz_file_info64 info;
    unz64_file_pos position;
    char name[PATH_MAX] = "";
    struct zip_entry *entry = &zip->entries[zip->count];
    if (unzGetCurrentFileInfo64(reader, &info, name, sizeof name - 1, NULL, 0, NULL, 0) != UNZ_OK ||
        unzGetFilePos64(reader, &position) != UNZ_OK ||
        !read_extent(zip, &info, position.pos_in_zip_directory, entry) ||
        entry->packed_size > *room)
        return damaged_directory(err);
    if (!allocated(entry->name = strdup(name), err))
        return false;
    *room -= entry->packed_size;
    entry->crc = info.crc;
    entry->method = info.flag & ENCRYPTED_FLAG ? ENCRYPTED : (int)info.compression_method;
    zip->count++;
    return true;
}

static bool list_entries(struct zip *zip, struct error *err)
{
    __attribute__((cleanup(close_reader))) unzFile reader = open_reader(zip, err);
    if (!reader)
        return false;
    unz_global_info64 info;
    if (unzGetGlobalInfo64(reader, &info) != UNZ_OK || info.number_entry > zip->size / RECORD_SIZE)
        return damaged_directory(err);
    if (!allocated(zip->entries = calloc(info.number_entry + 1, sizeof *zip->entries), err))
        return false;
    for (uint64_t room = zip->size; zip->count < info.number_entry;) {
        if ((zip->count == 0 ? unzGoToFirstFile : unzGoToNextFile)(reader) != UNZ_OK)
            return damaged_directory(err);
        if (!list_entry(zip, reader, &room, err))
            return false;
    }
    qsort(zip->entries, zip->count, sizeof *zip->entries, compare_entries);
    for (size_t i = 1; i < zip->count; i++) {
        if (compare_entries(&zip->entries[i - 1], &zip->entries[i]) == 0)
            return damaged(&zip->entries[i], "is in it twice", err);
    }
    return true;
}

struct zip *zip_open(const char *path, bool copies, struct error *err)
{
    struct zip *zip = calloc(1, sizeof *zip);
    if (allocated(zip, err) && map_file(zip, path, err) && list_entries(zip, err)) {
        zip->copies = copies;
        return zip;
    }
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

static bool check_sum(const struct zip_entry *entry, uLong crc, struct error *err)
{
    return crc == entry->crc || damaged(entry, "has the wrong checksum", err);
}

/* Zlib counts in 32 bits. */
static uInt take_piece(uint64_t *left)
{
    uInt piece = *left < INFLATED_PIECE ? *left : INFLATED_PIECE;
    *left -= piece;
    return piece;
}

static bool inflate_entry(const struct zip *zip, const struct zip_entry *entry, char *copy,
                          struct error *err)
{
    z_stream stream = { .next_in = (Bytef *)zip->mapping + entry->offset,
                        .next_out = (Bytef *)copy };
    int status = inflateInit2(&stream, -MAX_WBITS);
    for (uint64_t in = entry->packed_size, out = entry->size; status == Z_OK;) {
        stream.avail_in = stream.avail_in ?: take_piece(&in);
        stream.avail_out = stream.avail_out ?: take_piece(&out);
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    if (status == Z_MEM_ERROR)
        return error_no_memory(err);
    return (status == Z_STREAM_END && stream.next_out == (Bytef *)copy + entry->size) ||
           damaged(entry, "cannot be inflated", err);
}

static bool copy_entry(const struct zip *zip, struct zip_entry *entry, struct error *err)
{
    AUTO_FREE char *copy = malloc(entry->size + 1);
    if (!allocated(copy, err))
        return false;
    if (entry->method == STORED)
        memcpy(copy, zip->mapping + entry->offset, entry->size);
    else if (!inflate_entry(zip, entry, copy, err))
        return false;
    madvise(zip->mapping, zip->size, MADV_DONTNEED); /* or the entry would be resident twice */
    if (!check_sum(entry, crc32_z(0, (const Bytef *)copy, entry->size), err))
        return false;
    entry->data = TAKE(copy);
    entry->is_copy = entry->is_checked = true;
    return true;
}

/* In the mapping, each header would make the weights around it resident. */
static bool skip_header(const struct zip *zip, struct zip_entry *entry)
{
    char header[LOCAL_SIZE];
    if (entry->header_offset > zip->size ||
        pread(fileno(zip->file), header, sizeof header, entry->header_offset) != sizeof header ||
        memcmp(header, "PK\3\4", 4) != 0)
        return false;
    entry->offset = entry->header_offset + sizeof header +
                    little_endian(header + LOCAL_NAME_LENGTH, 2) +
                    little_endian(header + LOCAL_EXTRA_LENGTH, 2);
    return true;
}

static bool load(const struct zip *zip, struct zip_entry *entry, size_t alignment,
                 struct error *err)
{
    bool stored = entry->method == STORED;
    if (!stored && entry->method != Z_DEFLATED)
        return error_set(err, ERR_INPUT,
                         "%.300s is encrypted, or compressed by a method other than deflate",
                         entry->name);
    if (!skip_header(zip, entry))
        return damaged(entry, "has a bad header", err);
    if (entry->offset > zip->size || entry->packed_size > zip->size - entry->offset ||
        (stored ? entry->size != entry->packed_size
                : entry->size / MAX_DEFLATE_RATIO > entry->packed_size))
        return damaged(entry, "has the wrong size", err);
    if (!stored || zip->copies || entry->offset % alignment != 0)
        return copy_entry(zip, entry, err);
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
    entry->is_checked = check_sum(entry, crc32_z(0, (const Bytef *)data, entry->size), err);
    return entry->is_checked ? data : NULL;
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
    return check_sum(entry, crc, err);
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
