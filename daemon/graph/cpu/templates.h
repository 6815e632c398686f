/* The texts of embedded/, in the order in which their templates are tried. */
#pragma once

#include <stddef.h>

extern const unsigned char *const template_files[];
extern const size_t template_file_count;
