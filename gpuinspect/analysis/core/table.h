// Rows on their way to Python, kept as columns so that each is one copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

namespace gpuinspect::core {

struct Column {
    const void* data;
    size_t bytes;
};

class AnyTable {
  public:
    virtual ~AnyTable() = default;
    virtual std::vector<Column> columns() const = 0;
    virtual void clear() = 0;
};

struct Bytes final : AnyTable {
    std::vector<char> bytes;

    std::vector<Column> columns() const override { return {{bytes.data(), bytes.size()}}; }
    void clear() override { bytes.clear(); }
};

template <typename... Values>
class Table final : public AnyTable {
  public:
    size_t size() const { return std::get<0>(columns_).size(); }
    uint64_t generation() const { return generation_; }  // rows of an earlier one have been taken

    void add(Values... values) {
        std::apply([&](auto&... column) { (column.push_back(values), ...); }, columns_);
    }
    // `row` may be the one after the last.
    void put(size_t row, Values... values) {
        if (row == size()) return add(values...);
        std::apply([&](auto&... column) { ((column[row] = values), ...); }, columns_);
    }

    std::vector<Column> columns() const override {
        auto all = [](auto&... each) { return std::vector<Column>{{each.data(), each.size() * sizeof each[0]}...}; };
        return std::apply(all, columns_);
    }
    void clear() override {
        std::apply([](auto&... column) { (column.clear(), ...); }, columns_);
        generation_++;
    }

  private:
    std::tuple<std::vector<Values>...> columns_;
    uint64_t generation_ = 1;
};

}  // namespace gpuinspect::core
