#pragma once

#include <charconv>

#include "tfx/io/gguf/reader.hpp"
#include "tfx/io/open.hpp"
#include "tfx/mpi/outline.hpp"

namespace tfx::detail {

/// The parts of a model that this rank has, and outlines of the others, as one view. A model that is not split is its
/// own only part.
///
/// An outline has the vectors in full: they are small, and any layer may need one of them, such as RoPE's frequencies.
class ModelParts {
 public:
  /// The part that `path` names need not be among those that are here.
  explicit ModelParts(const std::filesystem::path& path) : files_(part_files(path.string())), outlines_(files_.size()) {
    if (files_.size() == 1) {
      view_ = open_checkpoint(path);
      outlines_[0] = pack_outline(view_.metadata, view_, is_vector);
    } else {
      for (size_t part = 0; part < files_.size(); ++part) {
        if (std::error_code ignored; std::filesystem::exists(files_[part], ignored)) open_part(part);
      }
    }
    if (view_.tensors.empty() && std::ranges::all_of(outlines_, &Bytes::empty)) {
      throw Error(ErrorCode::io, "{}: none of the model's {} parts is there", path.string(), files_.size());
    }
    for (const auto& [name, tensor] : view_.tensors) note_real(name, tensor);
  }

  size_t count() const { return files_.size(); }
  const std::string& file(size_t part) const { return files_[part]; }
  /// The outline is empty unless the part is here.
  const Bytes& outline(size_t part) const { return outlines_[part]; }

  /// Takes another rank's outline of a part that is not here.
  void adopt(size_t part, std::span<const std::byte> message) {
    Outline sent = unpack_outline(message);
    if (part == 0) view_.metadata = std::move(sent.view.metadata);
    for (const auto& [name, tensor] : sent.view.tensors) {
      sent.hollow.contains(name) ? void(hollow_[name] = part) : note_real(name, tensor);
    }
    samples_.merge(sent.samples);
    add(sent.view.tensors);
  }

  /// Call it once every part is here or adopted. It returns the model's `sampled_identity`.
  uint64_t complete() {
    const size_t found = view_.tensors.size();
    const size_t declared = view_.metadata.find<size_t>("split.tensors.count").value_or(found);
    if (found != declared)
      throw Error(ErrorCode::bad_file, "the parts hold {} tensors, but declare {}", found, declared);
    for (Bytes& own : outlines_) {
      if (!own.empty()) samples_.merge(unpack_outline(std::exchange(own, {})).samples);
    }
    return sampled_identity(view_, samples_);
  }

  Checkpoint& view() { return view_; }
  /// Whether this rank has the bytes of a tensor, by its name in the files.
  bool has_bytes(const std::string& name) const { return real_names_.contains(name); }

  /// The file that a tensor of the view has to come from, unless its bytes are here. A family may have renamed it or
  /// edited it since; if it has done both, there is no telling, and it counts as missing.
  std::optional<std::string> missing_file(const std::string& name) const {
    if (hollow_.empty() || real_rows_.contains(view_.tensors.at(name).row(0)) || real_names_.contains(name)) return {};
    return files_[(hollow_.contains(name) ? hollow_.find(name) : hollow_.begin())->second];
  }

 private:
  static bool is_vector(const Tensor& tensor) { return tensor.rows() == 1; }

  /// The names follow from one that ends in "-00002-of-00009.gguf".
  static std::vector<std::string> part_files(const std::string& path) {
    constexpr std::string_view ending = "-#####-of-#####.gguf";
    const size_t stem = path.size() - std::min(path.size(), ending.size());
    size_t count = 0;
    if (stem > 0) std::from_chars(&path[stem + ending.find("of-") + 3], &path[stem + ending.find('.')], count);
    std::vector<std::string> files;
    files.reserve(count);
    for (size_t part = 0; part < count; ++part) {
      files.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", path.substr(0, stem), part + 1, count));
    }
    return std::ranges::count(files, path) > 0 ? files : std::vector{path};
  }

  void open_part(size_t part) {
    Checkpoint::Tensors earlier = std::exchange(view_.tensors, {});
    Metadata keys = add_gguf_file(files_[part], view_);
    if (keys.find<size_t>("split.no") != part)
      throw Error(ErrorCode::bad_file, "{} is not part {}", files_[part], part + 1);
    outlines_[part] = pack_outline(keys, view_, is_vector);
    if (part == 0) view_.metadata = std::move(keys);
    add(earlier);
  }

  void add(Checkpoint::Tensors& more) {
    view_.tensors.merge(more);
    if (!more.empty()) throw Error(ErrorCode::bad_file, "the tensor '{}' occurs twice", more.begin()->first);
  }

  void note_real(const std::string& name, const Tensor& tensor) {
    real_names_.insert(name);
    real_rows_.insert(tensor.row(0));
  }

  std::vector<std::string> files_;
  std::vector<Bytes> outlines_;
  Checkpoint view_;
  Samples samples_;
  std::map<std::string, size_t> hollow_;  // each tensor whose bytes are elsewhere, and its part
  std::set<std::string> real_names_;
  std::set<const std::byte*> real_rows_;
};

}  // namespace tfx::detail
