// How values reach Python: as copies, so that no rule can change the core or outlive what it holds.
// A value is {"Type": [field, ...]}, and gpuinspect/analysis/core/values.py builds it again.
#pragma once

#include <charconv>
#include <type_traits>

#include "model.h"

namespace gpuinspect::core {

class Json {
  public:
    const std::string& text() const { return text_; }

    template <typename... Items>
    void list(const Items&... items) {
        text_ += '[';
        ((put(items), text_ += ','), ...);
        close_list();
    }

    template <typename Number, typename = std::enable_if_t<std::is_integral_v<Number> || std::is_enum_v<Number>>>
    void put(Number number) {
        char digits[24];
        using Wide = std::conditional_t<std::is_signed_v<Number>, int64_t, uint64_t>;
        text_.append(digits, std::to_chars(digits, std::end(digits), Wide(number)).ptr);
    }
    void put(bool value) { text_ += value ? "true" : "false"; }
    template <typename Value>
    void put(const std::optional<Value>& value) {
        value ? put(*value) : void(text_ += "null");
    }
    template <typename Value>
    void put(const Ref<Value>& value) {
        value ? put(*value) : void(text_ += "null");
    }
    template <typename First, typename Second>
    void put(const std::pair<First, Second>& pair) {
        list(pair.first, pair.second);
    }
    template <typename... Items>
    void put(const std::tuple<Items...>& items) {
        std::apply([this](const auto&... each) { list(each...); }, items);
    }
    template <typename Item>
    void put(const std::vector<Item>& items) {
        text_ += '[';
        for (const Item& item : items) put(item), text_ += ',';
        close_list();
    }

    void put(std::string_view bytes);
    void put(const Call& call);
    void put(const Event& event);
    void put(const Extent& extent);
    void put(const Point& point);
    void put(const Context& context);
    void put(const Stream& stream);
    void put(const Buffer& buffer);
    void put(const Operand& operand);
    void put(const Access& access);
    void put(const StaleArgument& argument);
    void put(const Work& work);
    void put(const Use& use);
    void put(const EventRecord& record);
    void put(const Wait& wait);

  private:
    template <typename... Fields>
    void object(const char* type, const Fields&... fields) {
        text_.append("{\"").append(type).append("\":");
        list(fields...);
        text_ += '}';
    }
    void close_list() { text_.back() == ',' ? void(text_.back() = ']') : void(text_ += ']'); }

    std::string text_;
};

// A node as it ran in a replay that was not checked node by node.
Work as_replayed(const Work& node, const Work& replay);

}  // namespace gpuinspect::core
