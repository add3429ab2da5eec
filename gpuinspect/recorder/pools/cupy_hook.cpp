// The methods of the hook on CuPy's device pool. They run for every array, and through ctypes they would cost several
// times as much. Only CPython's stable ABI is used, looked up in whichever interpreter is running.
#include <dlfcn.h>
#include <sys/types.h>

#include "blocks.h"
#include "core/intern.h"

namespace gpuinspect {
namespace {

using Object = void*;
using Method = Object (*)(Object self, const Object* values, ssize_t positional, Object names);

struct MethodDefinition {
    const char* name;
    Method method;
    int flags = 0x82;  // METH_FASTCALL | METH_KEYWORDS
    const char* documentation = nullptr;
};

#define PYTHON(name, Type) static const auto name = reinterpret_cast<Type>(dlsym(RTLD_DEFAULT, #name))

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

Object nothing(Object, const Object*, ssize_t, Object) {
    PYTHON(Py_IncRef, void (*)(Object));
    PYTHON(_Py_NoneStruct, Object);
    Py_IncRef(_Py_NoneStruct);
    return _Py_NoneStruct;
}

Object allocated(Object self, const Object* values, ssize_t positional, Object names) {
    values += positional;
    if (const uint64_t address = keyword("mem_ptr", values, names); address && blocks::is_recording())
        blocks::write(Op::BLOCK_ALLOCATE, intern::constant_name("CuPy"), address, keyword("size", values, names),
                      keyword("mem_size", values, names));
    return nothing(self, values, 0, names);
}

Object freeing(Object self, const Object* values, ssize_t positional, Object names) {
    if (blocks::is_recording()) blocks::write(Op::BLOCK_FREE, 0, keyword("mem_ptr", values + positional, names));
    return nothing(self, values, 0, names);
}

MethodDefinition methods[] = {{"malloc_postprocess", allocated},
                              {"free_preprocess", freeing},
                              {"malloc_preprocess", nothing},
                              {"free_postprocess", nothing}};

}  // namespace
}  // namespace gpuinspect

// Sets them as attributes of a class.
extern "C" __attribute__((visibility("default"))) void gpuinspect_add_cupy_methods(void* hook_class) {
    using namespace gpuinspect;
    PYTHON(PyCFunction_NewEx, Object (*)(MethodDefinition*, Object, Object));
    PYTHON(PyObject_SetAttrString, int (*)(Object, const char*, Object));
    for (MethodDefinition& definition : methods)
        if (Object method = PyCFunction_NewEx(&definition, nullptr, nullptr))
            PyObject_SetAttrString(hook_class, definition.name, method);
}
