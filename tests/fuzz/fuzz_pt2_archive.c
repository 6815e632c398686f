/* The input is a .pt2 file; or, if it starts with a brace, the config of its weights, since a
 * checksum would stop any change to that. Every weight must lie in memory that can be read. */
#include <minizip/zip.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "client/model/pt2.h"
#include "client/run/layout.h"
#include "shared/io.h"
#include "shared/scope.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Deflated, so that it is read into memory whose end the sanitizer knows. */
static void add_entry(zipFile zip, const char *name, const void *data, size_t size)
{
    zipOpenNewFileInZip(zip, name, NULL, NULL, 0, NULL, 0, NULL, Z_DEFLATED, Z_NO_COMPRESSION);
    zipWriteInFileInZip(zip, data, size);
    zipCloseFileInZip(zip);
}

static void write_archive(const char *path, const uint8_t *config, size_t size)
{
    static const char elements[64], no_constants[] = "{\"config\": {}}";
    zipFile zip = zipOpen64(path, APPEND_STATUS_CREATE);
    add_entry(zip, "archive_format", "pt2", strlen("pt2"));
    add_entry(zip, "models/m.json", "{}", strlen("{}"));
    add_entry(zip, "data/weights/m_weights_config.json", config, size);
    add_entry(zip, "data/weights/weight_0", elements, sizeof elements);
    add_entry(zip, "data/weights/weight_1", elements, 0);
    add_entry(zip, "data/constants/m_constants_config.json", no_constants, strlen(no_constants));
    zipClose(zip, NULL);
}

static void touch_ends(const DLTensor *tensor)
{
    struct layout layout;
    size_t span;
    const struct dtype_def *dtype = dtype_def(dtype_from_dlpack(tensor->dtype));
    if (!layout_of_tensor(&layout, tensor, dtype, tensor->ndim, NULL) ||
        !layout_span(&layout, &span) || span == 0)
        return;
    const volatile char *first = tensor_first_element(tensor);
    (void)(first[0] + first[span - 1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("model.pt2", MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (size > 0 && data[0] == '{')
        write_archive(path, data, size);
    else
        io_write_all(fd, data, size);

    struct error err;
    struct pt2 *pt2 = pt2_open(path, false, &err);
    if (pt2)
        pt2_check_weights(pt2, &err);
    for (size_t i = 0; pt2 && i < pt2->weight_count; i++)
        touch_ends(&pt2->weights[i].tensor);
    pt2_free(pt2);
    return 0;
}
