// Whose module is being loaded.
#pragma once

namespace gpuinspect::deep {

// Whether the code that has called CUDA on this thread is one of the libraries that the collector names.
bool is_called_by_library();

}  // namespace gpuinspect::deep
