// The little of CPython's stable ABI that the hooks need, looked up in whichever interpreter is running.
#pragma once

#include <dlfcn.h>
#include <sys/types.h>

#define PYTHON(name, Type) static const auto name = reinterpret_cast<Type>(dlsym(RTLD_DEFAULT, #name))
#define EXPORT extern "C" __attribute__((visibility("default")))

namespace gpuinspect::cpython {

using Object = void*;
using Method = Object (*)(Object self, const Object* values, ssize_t positional, Object names);

struct MethodDefinition {
    const char* name;
    Method method;
    int flags = 0x82;  // METH_FASTCALL | METH_KEYWORDS
    const char* documentation = nullptr;
};

inline Object keep(Object object) {
    PYTHON(Py_IncRef, void (*)(Object));
    Py_IncRef(object);
    return object;
}

// False if it is null, as the result of a call that has raised an exception is.
inline bool drop(Object object) {
    PYTHON(Py_DecRef, void (*)(Object));
    Py_DecRef(object);
    return object != nullptr;
}

inline Object none() {
    PYTHON(_Py_NoneStruct, Object);
    return keep(_Py_NoneStruct);
}

template <typename... Arguments>
Object call(Object function, Arguments... arguments) {
    PYTHON(PyObject_CallFunctionObjArgs, Object (*)(Object, ...));
    return PyObject_CallFunctionObjArgs(function, arguments..., nullptr);
}

inline Object new_function(MethodDefinition& definition, Object self) {
    PYTHON(PyCFunction_NewEx, Object (*)(MethodDefinition*, Object, Object));
    return PyCFunction_NewEx(&definition, self, nullptr);
}

}  // namespace gpuinspect::cpython
