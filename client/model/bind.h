/* Gives a compiled graph the weights that its attributes name. Nothing is copied. */
#pragma once

#include "client/model/model.h"
#include "client/run/artifact.h"

bool artifact_bind_weights(struct artifact *artifact, const compiled_model *model,
                           struct error *err);
