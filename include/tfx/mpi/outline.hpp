#pragma once

// Keys and tensors in a message. Most tensors travel as their format, their shape and a few samples only.

#include <boost/mp11/algorithm.hpp>

#include "tfx/mpi/packet.hpp"
#include "tfx/runtime/session/fingerprint.hpp"

namespace tfx::detail {

struct Outline {
  /// A tensor whose bytes did not come reads as zeros, and takes no memory.
  Checkpoint view;
  Samples samples;
  std::set<std::string> hollow;  ///< These are the names of such tensors.
};

template <class T>
void pack_value(const Packer& out, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    out.value(value);
  } else if constexpr (std::same_as<T, std::vector<std::string>>) {
    out.value(value.size());
    for (const std::string& text : value) out.field(text);
  } else {
    out.field(value);
  }
}

template <class T>
T unpack_value(Unpacker& in) {
  if constexpr (std::is_arithmetic_v<T>) {
    return in.value<T>();
  } else if constexpr (std::same_as<T, std::vector<std::string>>) {
    T texts(in.value<size_t>());
    for (std::string& text : texts) text = in.text();
    return texts;
  } else {
    const auto values = in.field<typename T::value_type>();
    return {values.begin(), values.end()};
  }
}

/// Packs an outline of `keys`, and of the tensors of `file` as they are stored.
inline Bytes pack_outline(const Metadata& keys, const Checkpoint& file, bool (*in_full)(const Tensor&)) {
  Bytes message;
  const Packer out(message);
  out.value(keys.entries().size());
  for (const auto& [key, value] : keys.entries()) {
    out.field(key);
    out.value(value.index());
    std::visit([&](const auto& held) { pack_value(out, held); }, value);
  }
  out.value(file.tensors.size());
  for (const auto& [name, tensor] : file.tensors) {
    out.field(name);
    out.field(tensor.format().name());
    out.field(tensor.shape());
    out.field(samples_of(tensor));
    out.field(std::span(tensor.row(0), in_full(tensor) ? tensor.bytes() : 0));
    file.files.evict(tensor.row(0), tensor.row(0) + tensor.bytes());  // The system maps much more than what is read.
  }
  return message;
}

inline Outline unpack_outline(std::span<const std::byte> message) {
  Outline outline;
  Unpacker in(message);
  for (auto left = in.value<size_t>(); left > 0; --left) {
    std::string key = in.text();
    boost::mp11::mp_with_index<std::variant_size_v<Metadata::Variant>>(in.value<size_t>(), [&](auto kind) {
      outline.view.metadata.set(std::move(key), unpack_value<std::variant_alternative_t<kind, Metadata::Variant>>(in));
    });
  }
  auto zeros = std::make_shared<Pages>();
  for (auto left = in.value<size_t>(); left > 0; --left) {
    const std::string name = in.text();
    const Format format = Format::named(in.text());
    const Tensor form(format, unpack_value<Shape>(in), nullptr);
    outline.samples[name] = unpack_value<Bytes>(in);
    const auto sent = std::make_shared<Bytes>(unpack_value<Bytes>(in));
    std::shared_ptr<const std::byte> bytes(sent, sent->data());
    if (sent->size() < form.bytes()) {
      if (zeros->size() < form.bytes()) zeros = std::make_shared<Pages>(form.bytes());
      bytes = {zeros, zeros->data()};
      outline.hollow.insert(name);
    }
    outline.view.tensors.emplace(name, Tensor(format, form.shape(), std::move(bytes)));
  }
  return outline;
}

}  // namespace tfx::detail
