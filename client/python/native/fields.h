/* Sets a message's fields by name from Python's values, so that a new field needs no glue. */
#pragma once

#include "client/python/native/native.h"

/* `fields` is a dict of booleans, integers and strings, or sequences of them; an enum's value goes
 * by its name. The message borrows from the result, which is null if this has raised. */
PyObject *fields_set(ProtobufCMessage *message, PyObject *fields);
