#pragma once

// SigLIP and SigLIP2 NaFlex, a vision transformer for grids of any shape. A sequence is one image. Its features are its
// patches in reading order, each of them RGB values line by line, and its coordinates are `patch_coordinates`.

#include "tfx/modality/common/projector.hpp"
#include "tfx/modality/image.hpp"
#include "tfx/modality/vision/resize.hpp"
#include "tfx/model/family.hpp"
#include "tfx/policy/policies.hpp"
#include "tfx/runtime/engine/work.hpp"

namespace tfx {

/// The line and the column of each patch of a grid.
inline std::vector<Coordinates> patch_coordinates(size_t columns, size_t lines) {
  std::vector<Coordinates> coordinates(columns * lines);
  for (size_t i = 0; i < coordinates.size(); ++i) {
    coordinates[i] = {static_cast<int32_t>(i / columns), static_cast<int32_t>(i % columns)};
  }
  return coordinates;
}

namespace detail {

/// The grid of a segment's patches, which its last one tells.
inline Extent grid_of(const Segment& segment) {
  if (!segment.coordinates.empty()) {
    const int64_t line = segment.coordinates.back()[0], column = segment.coordinates.back()[1];
    const Extent grid{static_cast<size_t>(column + 1), static_cast<size_t>(line + 1)};
    if (line >= 0 && column >= 0 && grid.area() == segment.rows) return grid;
  }
  throw Error(ErrorCode::invalid_argument, "an image's {} patches need the coordinates of a whole grid", segment.rows);
}

}  // namespace detail

/// An embedding that projects each square of `patch_size` pixels on a side.
class PatchEmbedding {
 public:
  explicit PatchEmbedding(const Loader& loader)
      : linear_(loader.linear("patch_embd", loader.size("patch_size") * loader.size("patch_size") * Image::channels,
                              loader.width(), Loader::Precision::stored)) {}

  size_t features() const { return linear_.weight.columns; }

  void forward(Step& step, Rows patches, Rows out) const {
    const Segment image{0, patches.count};
    step.observe("patches", patches, {&image, 1});
    step.ops().project(patches, linear_, out);
  }

 private:
  Linear linear_;
};

/// A way to resize a square of vectors to a grid: as an image is resized, with a bilinear filter.
struct Antialiased {
  /// The resampling of one axis.
  static detail::Resampler along(size_t from, size_t to) { return {from, to, detail::Filter::bilinear}; }
};

/// The same by interpolating between the corners.
struct AlignedCorners {
  /// The resampling of one axis.
  static detail::Resampler along(size_t from, size_t to) { return detail::Resampler::with_aligned_corners(from, to); }
};

/// A position that adds a learned square of vectors, resized to each image's grid.
template <class Resizing>
class GridPosition {
 public:
  GridPosition(const Loader& loader, size_t width)
      : side_(static_cast<size_t>(std::sqrt(static_cast<double>(loader.extent("position_embd", 1).value_or(1))))),
        table_(loader.vector("position_embd", {width, side_ * side_})) {}

  void forward(Step& step, Rows x) const {
    const Rows positions = step.scratch(x.count, x.width);
    for (const Segment& segment : step.segments()) {
      const detail::Extent grid = detail::grid_of(segment);
      const std::vector<float> narrowed = Resizing::along(side_, grid.width).apply(table_, x.width);
      std::ranges::copy(Resizing::along(side_, grid.height).apply(Vector(narrowed), grid.width * x.width),
                        positions.slice(segment).data);
    }
    step.ops().copy(positions, onto(x));
  }

 private:
  size_t side_;
  Vector table_;
};

/// A head that joins squares of neighbouring patches, `projector.scale_factor` on a side, for a `Projector` or a
/// `LinearProjector`.
template <class Projection>
class PatchMerger {
 public:
  explicit PatchMerger(const Loader& loader)
      : side_(load_side(loader)), projector_(loader, loader.width() * side_ * side_) {}

  size_t outputs() const { return projector_.outputs(); }
  size_t rows_for(size_t patches) const { return patches / (side_ * side_); }

  void forward(Step& step, Rows in, Rows out) const {
    step.observe("features", in);
    const Rows joined = step.scratch(out.count, in.width * side_ * side_);
    size_t first = 0;
    for (const Segment& segment : step.segments()) {
      join(in.slice(segment), detail::grid_of(segment), joined.slice(first, rows_for(segment.rows)));
      first += rows_for(segment.rows);
    }
    projector_.forward(step, joined, out);
  }

 private:
  static size_t load_side(const Loader& loader) {
    const size_t side = loader.size("projector.scale_factor");
    loader.require(side <= 8, "projector.scale_factor", "be at most 8");
    return side;
  }

  void join(Rows patches, detail::Extent grid, Rows joined) const {
    if (grid.width % side_ != 0 || grid.height % side_ != 0) {
      throw Error(ErrorCode::invalid_argument, "{} x {} patches are not whole squares of {}", grid.width, grid.height,
                  side_);
    }
    for (size_t i = 0; i < patches.count; ++i) {
      const size_t x = i % grid.width, y = i / grid.width;
      const size_t square = y / side_ * (grid.width / side_) + x / side_, place = y % side_ * side_ + x % side_;
      std::ranges::copy(patches[i], &joined[square][place * patches.width]);
    }
  }

  size_t side_;
  Projection projector_;
};

/// SigLIP's network, which turns the patches of an image into rows.
using Siglip = Family<"clip.vision", Block<LayerNorm, Attention<NoPosition, Bidirectional>, Mlp<GeluTanh>, Sequential>,
                      Embed<PatchEmbedding>, InputPosition<GridPosition<Antialiased>>, Head<None>>;

}  // namespace tfx
