// Under --deep-first, what the checked launches of a kernel did stands in for its later ones.
#pragma once

#include <unordered_map>

#include "model.h"

namespace gpuinspect::core {

class Lessons {
  public:
    // `given`: the launch's accesses as its arguments suggested them, before it was observed.
    void learn(const Work& launch, const std::vector<Access>& given);
    // Puts the bytes that were seen in the place of each argument for which they should hold again.
    void recall(Work& launch, const Kernel& kernel) const;

  private:
    struct Touch {
        size_t pointer;  // an index of `given`
        Extent extent;   // from that pointer on
        bool writes, atomic;

        bool operator==(const Touch& other) const;
    };
    struct Example {
        std::vector<uint64_t> pointers;
        std::vector<uint64_t> numbers;  // the other arguments
        std::vector<Touch> touches;
    };
    struct Lesson {
        std::vector<Example> examples;
        bool is_contradicted = false;  // by one that there was no room for
    };

    static Example arguments_of(const Work& launch, const std::vector<Access>& given);
    static const Example* example_for(const Lesson& lesson, const Example& launch);

    std::unordered_map<uint64_t, Lesson> by_shape_;
};

}  // namespace gpuinspect::core
