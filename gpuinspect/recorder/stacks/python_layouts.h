// Generated from CPython's headers by tests/recorder/python_layouts.py. Do not edit.
#pragma once

namespace gpuinspect::python {

constexpr int NONE = -1;

// For standard builds on x86-64. Byte offsets, unless a comment says otherwise.
struct Layout {
    int minor;                                  // the version
    int state_frame, cframe_frame;              // PyThreadState, and the _PyCFrame between where there is one
    int previous, code, instruction, owner;     // a frame
    int first_internal_owner;                   // from this value on, the interpreter pushed the frame for itself
    int code_tags;                              // the bits of a frame's `code` and `locals` that are not address
    int locals;                                 // a frame's first variable
    int object_type;                            // PyObject
    int bytecode, file_name, name, first_line;  // PyCodeObject
};

constexpr Layout LAYOUTS[] = {
    {10, 24, NONE, 24, 32, 96, NONE, NONE, 0, 352, 8, NONE, 104, 112, 40},
    {11, 56, 8, 48, 32, 56, NONE, NONE, 0, 72, 8, 184, 112, 128, 72},
    {12, 56, 0, 8, 0, 56, 70, 3, 0, 72, 8, 192, 112, 128, 68},
    {13, 72, NONE, 8, 0, 56, 70, 3, 0, 72, 8, 200, 112, 128, 68},
    {14, 72, NONE, 8, 0, 56, 74, 3, 3, 80, 8, 208, 112, 128, 68},
    {15, 72, NONE, 8, 0, 56, 74, 3, 3, 80, 8, 208, 112, 128, 68},
};

}  // namespace gpuinspect::python
