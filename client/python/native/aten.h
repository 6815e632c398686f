/* PyTorch's tensors and ops, reached through its stable C shim. The functions are looked up in the
 * running process, so nothing is built against PyTorch. Only those that take or give a PyObject
 * need the interpreter's lock.
 *
 * The `owner` of a value is always an aten_tensor on the storage that the value lies in. */
#pragma once

#include "client/python/native/native.h"

#include <compiled_run.h>

typedef struct aten_tensor aten_tensor;
typedef struct aten_list aten_list;
typedef uint64_t aten_word;  /* an argument or a result on the dispatcher's stack */
typedef int32_t aten_status; /* 0 for success */

struct aten {
    aten_status (*get_data)(aten_tensor *, void **);
    aten_status (*get_dim)(aten_tensor *, int64_t *);
    aten_status (*get_sizes)(aten_tensor *, int64_t **);
    aten_status (*get_strides)(aten_tensor *, int64_t **);
    aten_status (*get_dtype)(aten_tensor *, int32_t *);
    aten_status (*get_device_type)(aten_tensor *, int32_t *);
    aten_status (*is_defined)(aten_tensor *, bool *);
    aten_status (*new_handle)(aten_tensor *, aten_tensor **);
    void (*delete_tensor)(void *);
    aten_status (*empty)(int64_t ndim, const int64_t *sizes, const int64_t *strides, int32_t dtype,
                         int32_t device_type, int32_t device_index, aten_tensor **);
    aten_status (*reinterpret)(aten_tensor *, int64_t ndim, const int64_t *sizes,
                               const int64_t *strides, int64_t offset_increment, aten_tensor **);
    aten_status (*view_dtype)(aten_tensor *, int32_t dtype, aten_tensor **);
    aten_status (*from_blob)(void *data, int64_t ndim, const int64_t *sizes, const int64_t *strides,
                             int64_t offset, int32_t dtype, int32_t device_type,
                             int32_t device_index, aten_tensor **, int32_t layout,
                             const uint8_t *opaque, int64_t opaque_size,
                             void (*deleter)(void *data, void *context), void *context);
    aten_status (*get_threads)(uint32_t *);

    aten_status (*dispatch)(const char *name, const char *overload, aten_word *stack,
                            uint64_t version);
    aten_status (*new_list)(size_t capacity, aten_list **);
    aten_status (*list_push)(aten_list *, aten_word);
    aten_status (*list_size)(aten_list *, size_t *);
    aten_status (*list_item)(aten_list *, size_t, aten_word *);
    aten_status (*delete_list)(aten_list *);
    aten_status (*new_string)(const char *, size_t, void **);
    void *(*new_memory)(size_t);     /* C++'s operator new: the dispatcher deletes optionals */
    const char *(*last_error)(void); /* null before PyTorch 2.13 */

    aten_status (*to_object)(aten_tensor *, void *type, PyObject **); /* null before PyTorch 2.14 */
    PyObject *wrap; /* the same in Python, for a list of capsules, whose handles it takes over */
    PyObject *torch;
    PyObject *tensor_type;

    compiled_pool *pool; /* shared by all programs, which run in turn; it goes with the last */
    size_t programs;
    bool forked; /* so the threads that OpenMP takes itself to have are gone */
};

/* The numbers that the shim uses for the CPU and for the strided layout. */
enum {
    ATEN_CPU = 0,
    ATEN_STRIDED = 0,
};

int native_to_aten(PyObject *capsule, void *aten);

/* The value borrows the tensor, which becomes its owner. False if it has no data on the CPU. */
bool aten_describe(const struct aten *aten, aten_tensor *tensor, compiled_value *value);

/* As aten_describe, but the value takes the tensor, even on failure. */
bool aten_adopt(const struct aten *aten, aten_tensor *tensor, compiled_value *value);

/* A new tensor on the value's memory, which it keeps alive. Null on failure. */
aten_tensor *aten_view(const struct aten *aten, const compiled_value *value);

/* Gives `memory` that many bytes from PyTorch's allocator. */
bool aten_allocate(const struct aten *aten, size_t size, compiled_value *memory);

/* In objects.c. Both raise on failure. The value borrows from the object, and is no list. */
bool value_from_object(const struct aten *aten, PyObject *object, compiled_value *value);
PyObject *value_to_object(const struct aten *aten, const compiled_value *value);

/* Of an object that may be no tensor. It raises nothing. */
bool tensor_describe(const struct aten *aten, PyObject *object, compiled_value *value);

/* Calls the function with a host op's arguments, and fills in its results. Raises on failure. */
bool call_python(const struct aten *aten, PyObject *function, compiled_call *call);
