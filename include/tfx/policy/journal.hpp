#pragma once

#include "tfx/backend/ops.hpp"

namespace tfx::detail {

/// A kernel that copies memory on all threads. A recurrent layer's state has megabytes.
struct CopyState {
  std::span<const std::byte> from;
  std::span<std::byte> to;

  void operands(Operands& operands) {
    operands.read(from);
    operands.overwrite(to);
  }
  void run(Cpu& cpu) const {
    constexpr size_t piece = size_t{64} << 10;
    cpu.parallel(ceil_div(from.size(), piece), [&](size_t begin, size_t end, Scratch& /*scratch*/) {
      const size_t first = begin * piece;
      std::copy_n(&from[first], std::min(from.size(), end * piece) - first, &to[first]);
    });
  }
};

/// A record of what one step on the CPU does to recurrent states, from which its last rows can be taken back.
///
/// For a kernel, it keeps the state from before and the input rows. Going back restores the state and runs the kernel
/// again on fewer rows. That moves a state twice, where a copy for each guess would move it once for every row.
class Journal {
 public:
  /// It keeps its memory, so a step like an earlier one allocates nothing.
  void clear() {
    memory_.clear();
    segments_.clear();
    entries_.clear();
  }

  void add_segment(const void* sequence, size_t guesses) { segments_.push_back({sequence, guesses}); }
  size_t segment_of(const void* sequence) const {
    return static_cast<size_t>(std::ranges::find(segments_, sequence, &Guessed::sequence) - segments_.begin());
  }
  size_t guesses(size_t segment) const { return segment < segments_.size() ? segments_[segment].guesses : 0; }

  /// Keeps `state` as it is before the segment's last `rows` rows.
  void save(size_t segment, size_t rows, std::span<std::byte> state, Ops& ops) {
    const std::span<std::byte> copy = memory_.take<std::byte>(state.size());
    ops.run(CopyState{state, copy});
    entries_.push_back({segment, rows, {copy, state}});
  }

  /// Keeps a kernel that is about to run on all of the segment's `rows`.
  void record(size_t segment, size_t rows, KernelRef kernel, Ops& ops) {
    std::byte* const copy = memory_.take<std::byte>(kernel.type->size).data();
    std::copy_n(static_cast<const std::byte*>(kernel.object), kernel.type->size, copy);
    for (const Operand& operand : operands_of(*kernel.type, copy)) {
      if (operand.kind == Operand::state && operand.access != Access::read) {
        save(segment, any_rows, operand.region.extent(), ops);
      } else if (operand.kind == Operand::rows) {
        Rows& given = *static_cast<Rows*>(operand.member);
        if (given.width == 0) continue;
        if (given.count != rows) refuse(*kernel.type, "each of its Rows must have the rows of the segment");
        if (operand.access < Access::overwrite) given = copy_of(given);
      } else if (operand.kind == Operand::table || operand.access != Access::read) {
        refuse(*kernel.type, "its spans must be weights, which it only reads");
      }
    }
    entries_.push_back({segment, any_rows, {}, kernel.type, copy});
  }

  /// Undoes the segment's last `rows` rows. It spoils the segment's entries.
  void roll_back(size_t segment, size_t rows, Ops& ops) {
    for (const Entry& entry : entries_) {
      if (entry.segment != segment || (entry.rows != rows && entry.rows != any_rows)) continue;
      entry.type == nullptr ? ops.run(entry.restore) : run_again(entry, rows, ops);
    }
  }

 private:
  static constexpr size_t any_rows = SIZE_MAX;

  struct Guessed {
    const void* sequence;
    size_t guesses;
  };

  /// Something to do when `rows` rows of a segment are taken back: to restore a state, or to run a kernel again.
  struct Entry {
    size_t segment, rows;
    CopyState restore;
    const KernelType* type = nullptr;
    void* kernel = nullptr;
  };

  [[noreturn]] static void refuse(const KernelType& type, std::string_view reason) {
    throw Error(ErrorCode::invalid_argument, "Step::recur cannot take {}: {}", type.name(), reason);
  }

  std::span<const Operand> operands_of(const KernelType& type, void* kernel) {
    list_.operands.clear();
    Operands operands(list_);
    type.operands(kernel, operands);
    return list_.operands;
  }

  Rows copy_of(Rows rows) {
    const Rows copy = take_rows(memory_, rows.count, rows.width);
    for (size_t row = 0; row < rows.count; ++row) std::ranges::copy(rows[row], copy[row].begin());
    return copy;
  }

  void run_again(const Entry& entry, size_t fewer_rows, Ops& ops) {
    const Arena::Scope scope(memory_);
    for (const Operand& operand : operands_of(*entry.type, entry.kernel)) {
      if (operand.kind != Operand::rows) continue;
      Rows& rows = *static_cast<Rows*>(operand.member);
      if (rows.width == 0) continue;
      rows.count -= fewer_rows;
      if (operand.access >= Access::overwrite) rows = take_rows(memory_, rows.count, rows.width);
    }
    ops.submit({entry.type, entry.kernel});
  }

  Arena memory_;
  std::vector<Guessed> segments_;
  std::vector<Entry> entries_;
  OperandList list_;
};

}  // namespace tfx::detail
