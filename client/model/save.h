/* Writes a build as an artifact file: a bundle, unless it is one target's code and no more. */
#pragma once

#include "client/model/build.h"

bool build_save(const struct build *build, const char *path, struct error *err);
