// The methods of the hook on CuPy's device pool. They run for every array, and through ctypes they would cost several
// times as much.
#include "blocks.h"
#include "core/intern.h"
#include "cpython.h"

namespace gpuinspect {
namespace {

using namespace cpython;

// 0 if it is absent or no number.
uint64_t keyword(const char* wanted, const Object* values, Object names) {
    PYTHON(PyTuple_Size, ssize_t (*)(Object));
    PYTHON(PyTuple_GetItem, Object (*)(Object, ssize_t));
    PYTHON(PyUnicode_CompareWithASCIIString, int (*)(Object, const char*));
    PYTHON(PyLong_AsUnsignedLongLong, uint64_t (*)(Object));
    PYTHON(PyErr_Clear, void (*)());
    for (ssize_t i = names ? PyTuple_Size(names) : 0; i--;) {
        if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, i), wanted)) continue;
        if (const uint64_t value = PyLong_AsUnsignedLongLong(values[i]); value != UINT64_MAX) return value;
        PyErr_Clear();
    }
    return 0;
}

Object nothing(Object, const Object*, ssize_t, Object) { return none(); }

// CuPy calls this after a failure too.
Object allocated(Object pool_limit, const Object* values, ssize_t positional, Object names) {
    PYTHON(PyLong_AsUnsignedLongLongMask, uint64_t (*)(Object));
    values += positional;
    const uint64_t address = keyword("mem_ptr", values, names), size = keyword("size", values, names);
    if (!size || !blocks::is_recording()) return none();
    const Record block = blocks::record(Op::BLOCK_ALLOCATE, intern::constant_name("CuPy"), address, size,
                                        keyword("mem_size", values, names));
    if (address) {
        blocks::write(block);
    } else if (Object limit = call(pool_limit)) {
        blocks::write_refusal(block, PyLong_AsUnsignedLongLongMask(limit));
        drop(limit);
    } else {
        return nullptr;
    }
    return none();
}

Object freeing(Object, const Object* values, ssize_t positional, Object names) {
    if (blocks::is_recording())
        blocks::write(blocks::record(Op::BLOCK_FREE, 0, keyword("mem_ptr", values + positional, names)));
    return none();
}

MethodDefinition methods[] = {{"malloc_postprocess", allocated},
                              {"free_preprocess", freeing},
                              {"malloc_preprocess", nothing},
                              {"free_postprocess", nothing}};

}  // namespace
}  // namespace gpuinspect

// Sets them as attributes of a class. `pool_limit` is a function that returns bytes.
EXPORT void gpuinspect_add_cupy_methods(void* hook_class, void* pool_limit) {
    using namespace gpuinspect;
    PYTHON(PyObject_SetAttrString, int (*)(Object, const char*, Object));
    for (MethodDefinition& definition : methods)
        if (Object method = new_function(definition, pool_limit))
            PyObject_SetAttrString(hook_class, definition.name, method);
}
