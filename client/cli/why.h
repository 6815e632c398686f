/* How the reports from the daemon's history show keys and times. */
#pragma once

#include "shared/units.h"

/* Enough of a key for `why` to find its job by. */
enum {
    SHORT_KEY_LENGTH = 12
};

/* How long ago a time in microseconds since 1970 was. */
struct unit_text format_age(double time_us);
