// Prints the fields of the recorder's `Layout`, in order, for the CPython whose headers it is compiled with.
#define Py_BUILD_CORE
#include <Python.h>
#include <stddef.h>
#include <stdio.h>

#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

enum { NONE = -1 };

static void print(int value) { printf("%d\n", value); }

static void print_thread_state(void) {
#if PY_MINOR_VERSION >= 13
    print(offsetof(PyThreadState, current_frame));
    print(NONE);
#elif PY_MINOR_VERSION >= 11
    print(offsetof(PyThreadState, cframe));
    print(offsetof(_PyCFrame, current_frame));
#else
    print(offsetof(PyThreadState, frame));
    print(NONE);
#endif
}

static void print_frame(void) {
#if PY_MINOR_VERSION >= 13
    print(offsetof(_PyInterpreterFrame, previous));
    print(offsetof(_PyInterpreterFrame, f_executable));
    print(offsetof(_PyInterpreterFrame, instr_ptr));
#elif PY_MINOR_VERSION >= 11
    print(offsetof(_PyInterpreterFrame, previous));
    print(offsetof(_PyInterpreterFrame, f_code));
    print(offsetof(_PyInterpreterFrame, prev_instr));
#else
    print(offsetof(PyFrameObject, f_back));
    print(offsetof(PyFrameObject, f_code));
    print(offsetof(PyFrameObject, f_lasti));
#endif

#if PY_MINOR_VERSION >= 14
    print(offsetof(_PyInterpreterFrame, owner));
    print(FRAME_OWNED_BY_INTERPRETER);
    print(Py_TAG_BITS);
#elif PY_MINOR_VERSION >= 12
    print(offsetof(_PyInterpreterFrame, owner));
    print(FRAME_OWNED_BY_CSTACK);
    print(0);
#else
    print(NONE);
    print(NONE);
    print(0);
#endif

#if PY_MINOR_VERSION >= 11
    print(offsetof(_PyInterpreterFrame, localsplus));
#else
    print(offsetof(PyFrameObject, f_localsplus));
#endif
}

static void print_code(void) {
#if PY_MINOR_VERSION >= 11
    print(offsetof(PyCodeObject, co_code_adaptive));
    print(offsetof(PyCodeObject, co_filename));
    print(offsetof(PyCodeObject, co_qualname));
#else
    print(NONE);
    print(offsetof(PyCodeObject, co_filename));
    print(offsetof(PyCodeObject, co_name));
#endif
    print(offsetof(PyCodeObject, co_firstlineno));
}

int main(void) {
    print(PY_MINOR_VERSION);
    print_thread_state();
    print_frame();
    print(offsetof(PyObject, ob_type));
    print_code();
}
