/* What the probe and the watcher agree on. */
#pragma once

/* The probe reports a variable by a faccessat of its name in this directory, which cannot be open.
 * The empty name says that the probe has been loaded into a new program. */
enum {
    PROBE_DESCRIPTOR = -0x656e76
};
