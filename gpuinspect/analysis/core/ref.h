// A counted reference for one thread, without the atomic counts of std::shared_ptr: every event copies references.
#pragma once

#include <cstddef>
#include <utility>

namespace gpuinspect::core {

template <typename Value>
class Ref {
  public:
    Ref(std::nullptr_t = nullptr) {}
    Ref(const Ref& other) : box_(other.box_) {
        if (box_) box_->count++;
    }
    Ref(Ref&& other) noexcept : box_(std::exchange(other.box_, nullptr)) {}
    Ref& operator=(Ref other) noexcept {
        std::swap(box_, other.box_);
        return *this;
    }
    ~Ref() {
        if (box_ && !--box_->count) destroy(box_);
    }

    template <typename... Fields>
    static Ref make(Fields&&... fields) {
        Ref made;
        made.box_ = new Box{1, Value{std::forward<Fields>(fields)...}};
        return made;
    }

    Value* get() const { return box_ ? &box_->value : nullptr; }
    Value* operator->() const { return &box_->value; }
    Value& operator*() const { return box_->value; }
    explicit operator bool() const { return box_; }

  private:
    struct Box {
        size_t count;
        Value value;
    };
    [[gnu::noinline]] static void destroy(Box* box) { delete box; }

    Box* box_ = nullptr;
};

}  // namespace gpuinspect::core
