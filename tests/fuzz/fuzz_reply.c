/* The library's reader of the daemon's replies. */
#include "client/lib/frame.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(const struct frame *frame, size_t size)
{
    AUTO_FREE uint8_t *written = calloc(size, 1);
    frame_write_prefix(frame, written);
    struct frame again;
    if (frame_read(written, size, &again) != size || again.id != frame->id)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct frame frame;
    for (size_t taken; (taken = frame_read((uint8_t *)data, size, &frame)) > 0 && taken <= size;) {
        check_round_trip(&frame, taken);
        message_free(message_unpack(&pb__reply__descriptor, frame.payload));
        data += taken;
        size -= taken;
    }
    return 0;
}
