#pragma once

// Rules for lists with a separator, and with bounds on their size.

#include <bit>

#include "tfx/text/grammar/rules.hpp"

namespace tfx::detail::grammar {

struct ListItem {
  Symbol symbol;
  bool is_required;
};

inline Symbol repeated(Rules& rules, Symbol item, size_t least, size_t most) {
  constexpr size_t most_counted = 16384;  // This limits the items beyond the least that a value must have.
  if (least > most) return rules.declare();
  return rules.repeat(item, least, most == unbounded ? most : std::min(most, least + most_counted));
}

/// Matches a list that is not empty: some of the items in their order, and then any of `other`.
inline Symbol in_order(Rules& rules, std::span<const ListItem> items, std::optional<Symbol> other, Symbol separator,
                       Lengths size) {
  if (!other && size.most >= items.size()) size.most = unbounded;
  size.least = std::max<size_t>(size.least, 1);
  if (size.least > size.most) return rules.declare();
  // From the last item back: the rest after each count. Without an upper bound, the last count stands for all above it.
  Sequence rest(std::min(size.most == unbounded ? size.least : size.most, items.size()) + 1);
  for (size_t count = 0; count < rest.size(); ++count) {
    std::vector<Sequence> options(count >= size.least ? 1 : 0);
    if (other && count + 1 >= size.least && count < size.most) {
      const Symbol more = repeated(rules, rules.sequence({separator, *other}), 0,
                                   size.most == unbounded ? unbounded : size.most - count - 1);
      options.push_back(count == 0 ? Sequence{*other, more} : Sequence{separator, *other, more});
    }
    rest[count] = rules.choice(std::move(options));
  }
  for (size_t i = items.size(); i-- > 0;) {
    const auto [item, is_required] = items[i];
    for (size_t count = 0; count <= std::min(i, rest.size() - 1); ++count) {
      std::vector<Sequence> options;
      const Symbol next = rest[std::min(count + 1, rest.size() - 1)];
      if (count < size.most) options.push_back(count == 0 ? Sequence{item, next} : Sequence{separator, item, next});
      if (!is_required) options.push_back({rest[count]});
      rest[count] = rules.choice(std::move(options));
    }
  }
  return rest[0];
}

/// Matches a list that is not empty, and has each item at most once. It takes a rule for each set of them.
inline Symbol in_any_order(Rules& rules, std::span<const ListItem> items, Symbol separator, Lengths size) {
  Sequence rest(size_t{1} << items.size());
  for (size_t used = rest.size(); used-- > 0;) {
    const auto count = static_cast<size_t>(std::popcount(used));
    std::vector<Sequence> options(count >= std::max<size_t>(size.least, 1) ? 1 : 0);
    for (size_t i = 0; i < items.size() && count < size.most; ++i) {
      if ((used >> i & 1) != 0) continue;
      const Symbol next = rest[used | size_t{1} << i];
      options.push_back(used == 0 ? Sequence{items[i].symbol, next} : Sequence{separator, items[i].symbol, next});
    }
    rest[used] = rules.choice(std::move(options));
  }
  return rest[0];
}

}  // namespace tfx::detail::grammar
