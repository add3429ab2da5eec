#include "lessons.h"

#include "process.h"

namespace gpuinspect::core {
namespace {

constexpr size_t MOST_SHAPES = 1 << 16, MOST_EXAMPLES = 16;

bool share_buffer(const Access& a, const Access& b) { return a.buffer.get() == b.buffer.get(); }

// The kernel, its dimensions, the sizes of its buffers, and which of them are the same.
uint64_t shape_of(const Work& launch, const std::vector<Access>& given) {
    const std::string_view dimensions = std::string_view(launch.payload).substr(0, sizeof(Dimensions));
    uint64_t shape = hash_of(launch.call.handle, std::hash<std::string_view>()(dimensions));
    for (const Access& access : given) {
        if (access.traits & LARGE) continue;  // such a struct holds leftovers
        const auto first = std::find_if(given.begin(), given.end(), [&](auto& a) { return share_buffer(a, access); });
        shape = hash_of(shape, access.parameter, access.buffer->size, first - given.begin());
    }
    return shape;
}

// Of two pointers into one buffer, it is unknown which one an access went through.
bool is_only_way_in(const Access& argument, const std::vector<Access>& given) {
    return std::none_of(given.begin(), given.end(), [&](const Access& other) {
        return share_buffer(other, argument) && other.extent.begin != argument.extent.begin;
    });
}

bool contains(const Extent& whole, const Extent& part) {
    return whole.begin <= part.begin && part.end() <= whole.end();
}

}  // namespace

bool Lessons::Touch::operator==(const Touch& other) const {
    return pointer == other.pointer && extent.fields() == other.extent.fields() && writes == other.writes &&
           atomic == other.atomic;
}

Lessons::Example Lessons::arguments_of(const Work& launch, const std::vector<Access>& given) {
    Example example;
    for (const Access& access : given) example.pointers.push_back(access.extent.begin);
    const auto& pointers = example.pointers;
    for (size_t at = sizeof(Dimensions); at + sizeof(Argument) <= launch.payload.size(); at += sizeof(Argument)) {
        const auto value = read_unaligned<uint64_t>(&launch.payload[at]);
        example.numbers.push_back(std::find(pointers.begin(), pointers.end(), value) == pointers.end() ? value : 0);
    }
    return example;
}

void Lessons::learn(const Work& launch, const std::vector<Access>& given) {
    if (!launch.is_observed) return;
    if (by_shape_.size() > MOST_SHAPES) by_shape_.clear();
    Lesson& lesson = by_shape_[shape_of(launch, given)];
    Example example = arguments_of(launch, given);
    for (size_t pointer = 0; pointer < given.size(); pointer++) {
        const Access& argument = given[pointer];
        auto is_same_buffer = [&](const Access& other) { return share_buffer(other, argument); };
        auto is_unclear = [&](const Access& seen) {
            return is_same_buffer(seen) && !(seen.is_certain() && contains(argument.extent, seen.extent));
        };
        if (argument.traits & LARGE || std::any_of(given.begin(), given.begin() + pointer, is_same_buffer) ||
            !is_only_way_in(argument, given) || std::any_of(launch.accesses.begin(), launch.accesses.end(), is_unclear))
            continue;
        for (const Access& seen : launch.accesses) {
            if (!is_same_buffer(seen)) continue;
            example.touches.push_back({pointer, seen.extent, seen.writes, seen.atomic});
            example.touches.back().extent.begin -= argument.extent.begin;
        }
    }
    // The order in which they were seen follows the buffers' addresses.
    std::stable_sort(example.touches.begin(), example.touches.end(),
                     [](const Touch& a, const Touch& b) { return a.pointer < b.pointer; });
    if (lesson.examples.size() < MOST_EXAMPLES)
        lesson.examples.push_back(std::move(example));
    else if (std::any_of(lesson.examples.begin(), lesson.examples.end(),
                         [&](const Example& known) { return known.touches != example.touches; }))
        lesson.is_contradicted = true;
}

// One with the same numbers, or else one whose numbers differ only where that was seen to change nothing.
const Lessons::Example* Lessons::example_for(const Lesson& lesson, const Example& launch) {
    std::vector<const Example*> alike;
    for (const Example& example : lesson.examples)
        if (example.numbers == launch.numbers) alike.push_back(&example);
    if (alike.empty())
        for (const Example& example : lesson.examples)
            if (example.numbers.size() == launch.numbers.size()) alike.push_back(&example);
    if (alike.empty() || lesson.is_contradicted) return nullptr;
    const Example* best = alike.front();
    for (size_t i = 0; i < launch.numbers.size(); i++) {
        auto differs = [&](const Example* other) { return other->numbers[i] != best->numbers[i]; };
        if (differs(&launch) && std::none_of(alike.begin(), alike.end(), differs)) return nullptr;
    }
    for (const Example* example : alike) {
        if (example->touches != best->touches) return nullptr;
        if (example->pointers == launch.pointers) best = example;
    }
    return best;
}

void Lessons::recall(Work& launch, const Kernel& kernel) const {
    const std::vector<Access>& given = launch.accesses;
    const auto lesson = by_shape_.find(shape_of(launch, given));
    if (lesson == by_shape_.end()) return;
    const Example arguments = arguments_of(launch, given);
    const Example* example = example_for(lesson->second, arguments);
    if (!example) return;
    // Which part of a buffer is used may depend on a struct's fields, or on what another buffer holds.
    const bool has_struct = std::any_of(kernel.parameters.begin(), kernel.parameters.end(),
                                        [](const Parameter& parameter) { return parameter.traits & STRUCT; });
    const bool is_repeat = !has_struct && example->pointers == arguments.pointers && lesson->second.examples.size() > 1;

    std::vector<Access> accesses;
    for (size_t pointer = 0; pointer < given.size(); pointer++) {
        const Access& argument = given[pointer];
        argument.buffer->may_be_written |= argument.writes;  // whatever the lesson says
        // For host memory, the bytes themselves are better evidence.
        const bool may_recall = argument.buffer->kind == Kind::DEVICE && is_only_way_in(argument, given);
        size_t known = 0, recalled = 0;
        for (const Touch& touch : example->touches) {
            if (touch.pointer != pointer) continue;
            known++;
            Extent extent = touch.extent;
            extent.begin += argument.extent.begin;
            const bool is_all = extent.is_one_row() && extent.width == argument.buffer->size;
            if (!may_recall || !(is_all || is_repeat) || !contains(argument.extent, extent)) continue;
            recalled++;
            accesses.push_back(
                {argument.buffer, extent, touch.writes, NO_PARAMETER, EXACT, touch.atomic, argument.parameter});
        }
        if (!known || recalled < known) accesses.push_back(argument);
    }
    launch.accesses = std::move(accesses);
}

}  // namespace gpuinspect::core
