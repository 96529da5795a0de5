#pragma once

// How a kernel tells the router what memory it touches.

#include <vector>

#include "tfx/backend/operands.hpp"
#include "tfx/core/fault.hpp"

namespace tfx {
namespace detail {

enum class Access : uint8_t {
  read,
  update,
  overwrite,
  temporary,  ///< the values matter neither before the kernel nor after it
};

inline Access access_of(const Output& out) { return out.add ? Access::update : Access::overwrite; }

/// Memory of any type: `rows` runs of `row_bytes` bytes, each `stride` bytes after the last.
struct Region {
  Region(Rows floats)
      : data(reinterpret_cast<std::byte*>(floats.data)),
        rows(floats.count),
        row_bytes(floats.width * sizeof(float)),
        stride(floats.stride * sizeof(float)) {}
  template <class T>
  Region(std::span<T> values)
      : data(const_cast<std::byte*>(std::as_bytes(values).data())),
        rows(1),
        row_bytes(values.size_bytes()),
        stride(row_bytes) {}

  /// The bytes from the first value to the last.
  std::span<std::byte> extent() const {
    return rows == 0 || row_bytes == 0 ? std::span<std::byte>{} : std::span(data, (rows - 1) * stride + row_bytes);
  }
  bool has_gaps() const { return rows > 1 && stride != row_bytes; }

  std::byte* data;
  size_t rows, row_bytes, stride;
};

/// A member of a kernel that points to memory.
struct Operand {
  enum Kind : uint8_t { rows, array, state, table };

  Kind kind;
  Access access;
  Region region;
  Accelerator* device;  ///< where state lives; null for the host
  void* member;
  void (*set_address)(void* member, std::byte* address);

  /// Makes the kernel see the same values at another address.
  void point_to(std::byte* address) {
    set_address(member, address);
    region.data = address;
  }
};

struct OperandList {
  std::vector<Operand> operands;
  bool host_only = false;
};

}  // namespace detail

/// What a kernel's `operands` lists its memory with, so that tfx can bring it to wherever the kernel runs. An operand
/// is a member of type `Rows`, `StateView`, `Vector` or any other `std::span`, `Normalization`, `Rotation` or
/// `Routing`.
///
/// A kernel runs where its first `StateView` lives, and without one, where the first `Rows` that it reads are.
class Operands {
 public:
  explicit Operands(detail::OperandList& list) : list_(&list) {}

  /// For what the kernel only reads.
  template <class... Members>
  void read(Members&... members) {
    (add(members, detail::Access::read), ...);
  }
  /// For what the kernel reads and writes, or writes only in part.
  template <class... Members>
  void update(Members&... members) {
    (add(members, detail::Access::update), ...);
  }
  /// For what the kernel writes whole, and does not read first.
  template <class... Members>
  void overwrite(Members&... members) {
    (add(members, detail::Access::overwrite), ...);
  }
  /// For working memory, whose values are never moved.
  template <class... Members>
  void temporary(Members&... members) {
    (add(members, detail::Access::temporary), ...);
  }
  /// For an `Output`, which is updated if it adds and overwritten if not.
  void write(Output& out) { add(out.rows, detail::access_of(out)); }

  /// For a short list that the host makes anew in each step, such as positions. A GPU gets all such lists in one
  /// transfer, at addresses that stay the same from step to step.
  template <class T>
  void table(std::span<T>& values) {
    add(values, detail::Access::read, detail::Operand::table);
  }

  /// Keeps this call on the host, as it holds something that only the host can use, such as a function pointer.
  void host_only() { list_->host_only = true; }

 private:
  void add(Rows& rows, detail::Access access) {
    const auto set = [](void* member, std::byte* to) {
      static_cast<Rows*>(member)->data = reinterpret_cast<float*>(to);
    };
    list_->operands.push_back({detail::Operand::rows, access, rows, nullptr, &rows, set});
  }
  template <class T>
  void add(std::span<T>& values, detail::Access access, detail::Operand::Kind kind = detail::Operand::array,
           detail::Accelerator* device = nullptr) {
    const auto set = [](void* member, std::byte* to) {
      std::span<T>& span = *static_cast<std::span<T>*>(member);
      span = {reinterpret_cast<T*>(to), span.size()};
    };
    list_->operands.push_back({kind, access, values, device, &values, set});
  }
  void add(StateView& state, detail::Access access) { add(state.values, access, detail::Operand::state, state.device); }
  void add(Routing& routing, detail::Access access) { add(routing.choices, access); }
  void add(Normalization& norm, detail::Access /*access*/) { read(norm.weight, norm.bias); }
  void add(Rotation& rotation, detail::Access /*access*/) { read(rotation.frequencies, rotation.long_frequencies); }
  template <class Member>
  TFX_UNAVAILABLE("an operand is a member of type tfx::Rows, tfx::StateView or std::span",
                  void add(Member&, detail::Access));

  detail::OperandList* list_;
};

}  // namespace tfx
