/* Loads products from memory. Each distinct shared object is mapped once in a process, however
 * many jobs share it, and unmapped when its last module is freed. */
#include <dlfcn.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/client.h"
#include "shared/digest.h"
#include "shared/io.h"
#include "shared/memory.h"
#include "shared/paths.h"
#include "shared/threads.h"

struct image {
    struct digest digest;
    void *handle;
    size_t references;
};

struct compiled_module {
    struct image *image;
    Pb__Product *names; /* the product's symbols, and nothing else */
};

/* What is loaded is the process's, so this is too. The lock is never held across dlopen, which
 * runs the module's constructors. */
static struct {
    pthread_mutex_t lock;
    void *tree;
} images = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void lock_images(void)
{
    pthread_mutex_lock(&images.lock);
}

static void unlock_images(void)
{
    pthread_mutex_unlock(&images.lock);
}

static void survive_forks(void)
{
    pthread_atfork(lock_images, unlock_images, unlock_images);
}

static int compare_images(const void *a, const void *b)
{
    const struct image *left = a, *right = b;
    return memcmp(&left->digest, &right->digest, sizeof left->digest);
}

/* dlopen returns whatever it has already loaded under a path, and descriptors' numbers come round
 * again. So the path spells the inode's number, in binary steps that lead nowhere: "/" and "./".
 * It names our pid, not "self", as a debugger opens it too. */
static char *unique_path(int fd)
{
    struct stat status;
    char pid[16] = "", steps[2 * 64 + 1] = "", *end = steps;
    if (fstat(fd, &status) < 0 || readlink("/proc/self", pid, sizeof pid - 1) < 0)
        return NULL;
    for (uint64_t bits = status.st_ino; bits != 0; bits /= 2)
        end = stpcpy(end, bits % 2 ? "./" : "/");
    return path_printf("/proc/%s/fd/%s%d", pid, steps, fd);
}

static void *open_path(const char *path, struct error *err)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (handle)
        return handle;
    const char *reason = dlerror();
    size_t length = strlen(path);
    if (strncmp(reason, path, length) == 0)
        reason += length + strspn(reason + length, ": ");
    error_set(err, ERR_INPUT, "cannot load the module: %s", reason);
    return NULL;
}

/* The name has the digest, since dlopen returns whatever it has already loaded under a path. */
static void *open_from_temporary_file(const struct digest *digest, ProtobufCBinaryData bytes,
                                      struct error *err)
{
    const char *directories[] = { secure_getenv("TMPDIR"), "/tmp", "." };
    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        AUTO_FREE char *path =
            directories[i] && *directories[i]
                ? path_printf("%s/%s.XXXXXX", directories[i], digest_text(digest).text)
                : NULL;
        AUTO_CLOSE int fd = path ? mkostemp(path, O_CLOEXEC) : -1;
        if (fd < 0)
            continue;
        void *handle = NULL;
        if (io_write_all(fd, bytes.data, bytes.len))
            handle = open_path(path, err);
        else
            error_set_errno(err, "cannot write %s", path);
        unlink(path);
        return handle;
    }
    error_set_errno(err, "cannot load the module without /proc or a directory for temporary files");
    return NULL;
}

static void *open_from_memory(const struct digest *digest, ProtobufCBinaryData bytes,
                              struct error *err)
{
    if (access("/proc/self/fd", F_OK) < 0)
        return open_from_temporary_file(digest, bytes, err);
    AUTO_CLOSE int fd = memfd_create("compiled", MFD_CLOEXEC);
    bool written = fd >= 0 && io_write_all(fd, bytes.data, bytes.len);
    AUTO_FREE char *path = written ? unique_path(fd) : NULL;
    if (path)
        return open_path(path, err);
    error_set_errno(err, written ? "cannot load the module through /proc"
                                 : "cannot put the module in memory");
    return NULL;
}

/* Profilers and debuggers need a file that outlasts the load. */
static void *open_from_directory(const char *directory, const struct digest *digest,
                                 ProtobufCBinaryData bytes, struct error *err)
{
    AUTO_FREE char *path = path_printf("%s/%s.so", directory, digest_text(digest).text);
    if (allocated(path, err) && path_make_private(directory, err) &&
        io_replace_file(path, bytes.data, bytes.len, 0700, err))
        return open_path(path, err);
    error_prefix(err, "COMPILED_DEBUG_DIR");
    return NULL;
}

/* OpenMP's threads outlive the module that started them, so their library must too. */
static void pin_openmp(void *handle)
{
    Dl_info info;
    void *function = dlsym(handle, "omp_get_max_threads");
    void *library = function && dladdr(function, &info)
                        ? dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE)
                        : NULL;
    if (library)
        dlclose(library);
}

/* A new reference to the image that equals `image`; with `add`, to `image` itself if none does. */
static struct image *share_image(struct image *image, bool add)
{
    LOCKED(&images.lock);
    struct image **found = add ? tsearch(image, &images.tree, compare_images)
                               : tfind(image, &images.tree, compare_images);
    if (!found)
        return NULL;
    (*found)->references++;
    return *found;
}

static struct image *acquire_image(ProtobufCBinaryData bytes, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, survive_forks);
    AUTO_FREE struct image *fresh = calloc(1, sizeof *fresh);
    if (!allocated(fresh, err))
        return NULL;
    fresh->digest = digest_of(bytes.data, bytes.len);
    struct image *image = share_image(fresh, false);
    if (image)
        return image;

    const char *directory = secure_getenv("COMPILED_DEBUG_DIR");
    fresh->handle = directory && directory[0]
                        ? open_from_directory(directory, &fresh->digest, bytes, err)
                        : open_from_memory(&fresh->digest, bytes, err);
    if (!fresh->handle)
        return NULL;
    pin_openmp(fresh->handle);
    image = share_image(fresh, true);
    if (image == fresh)
        return TAKE(fresh);
    dlclose(fresh->handle); /* another thread was quicker, or memory ran out */
    return allocated(image, err) ? image : NULL;
}

static void release_image(struct image *image)
{
    lock_images();
    bool last = --image->references == 0;
    if (last)
        tdelete(image, &images.tree, compare_images);
    unlock_images();
    if (last) {
        dlclose(image->handle);
        free(image);
    }
}

compiled_module *client_load_product(const Pb__Product *product, struct error *err)
{
    if (!product || product->module.len == 0) {
        error_set(err, ERR_USAGE, "the job has no module to load");
        return NULL;
    }
    Pb__Product names = PB__PRODUCT__INIT;
    names.symbols = product->symbols;
    names.n_symbols = product->n_symbols;
    AUTO_MESSAGE Pb__Product *own_names = message_copy(&names);
    AUTO_FREE compiled_module *module = malloc(sizeof *module);
    if (!allocated(own_names, err) || !allocated(module, err) ||
        !(module->image = acquire_image(product->module, err)))
        return NULL;
    module->names = TAKE(own_names);
    return TAKE(module);
}

compiled_module *compiled_load(compiled_job *job, compiled_error *error)
{
    return compiled_job_wait(job, COMPILED_FOREVER, error)
               ? client_load_product(client_product(job), own_error(error))
               : NULL;
}

/* A job that named its entries has no others: the rest of its module may be other jobs' code. */
static const char *name_in_module(const Pb__Product *names, const char *entry)
{
    for (size_t i = 0; i < names->n_symbols; i++) {
        if (strcmp(names->symbols[i]->entry, entry) == 0)
            return names->symbols[i]->name;
    }
    return names->n_symbols == 0 ? entry : NULL;
}

const char *compiled_job_symbol(const compiled_job *job, const char *name)
{
    const Pb__Product *product = client_product(job);
    return product ? name_in_module(product, name) : NULL;
}

void *compiled_module_symbol(const compiled_module *module, const char *name, compiled_error *error)
{
    const char *symbol = name_in_module(module->names, name);
    void *address = symbol ? dlsym(module->image->handle, symbol) : NULL;
    if (!address)
        error_set(own_error(error), ERR_NOT_FOUND,
                  symbol ? "the module exports no '%s'" : "'%s' is not among the kernel's entries",
                  name);
    return address;
}

void compiled_module_free(compiled_module *module)
{
    if (!module)
        return;
    release_image(module->image);
    message_free(module->names);
    free(module);
}
