#pragma once

#include <charconv>

#include "tfx/runtime/survey.hpp"

namespace tfx::detail {

/// Makes the group of one tensor.
inline Survey::Group group_of(std::string_view name, const Tensor* stored, Shape wanted = {}) {
  Survey::Group group{.pattern = {}, .count = 1, .wanted = std::move(wanted)};
  for (size_t start = 0, end = 0; start <= name.size(); start = end + 1) {
    end = std::min(name.find('.', start), name.size());
    size_t number = 0;
    const auto [stop, problem] = std::from_chars(name.data() + start, name.data() + end, number);
    const bool is_number = problem == std::errc{} && stop == name.data() + end;
    if (is_number && group.layers.empty()) group.layers.insert(number);
    group.pattern.append(start > 0 ? "." : "").append(is_number ? "#" : name.substr(start, end - start));
  }
  if (stored != nullptr) group.shape = stored->shape(), group.format = stored->format().name();
  return group;
}

/// Joins the groups that differ only in their numbers.
class TensorGroups {
 public:
  void add(const Survey::Group& one) {
    const auto [entry, is_new] = groups_.try_emplace({one.pattern, one.shape, one.format, one.wanted}, one);
    if (!is_new) entry->second.count += 1, entry->second.layers.insert(one.layers.begin(), one.layers.end());
    ++tensors_;
  }

  size_t tensors() const { return tensors_; }

  /// Those outside the layers come first.
  std::vector<Survey::Group> list() const {
    std::vector<Survey::Group> all;
    all.reserve(groups_.size());
    for (const auto& [key, group] : groups_) all.push_back(group);
    std::ranges::stable_partition(all, [](const Survey::Group& group) { return group.layers.empty(); });
    return all;
  }

 private:
  std::map<std::tuple<std::string, Shape, std::string, Shape>, Survey::Group> groups_;
  size_t tensors_ = 0;
};

}  // namespace tfx::detail
