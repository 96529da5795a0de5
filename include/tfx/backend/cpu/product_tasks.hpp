#pragma once

// Cuts matrix products into the items of a parallel loop.

#include <algorithm>

#include "tfx/backend/cpu/cpu.hpp"
#include "tfx/backend/cpu/pack.hpp"

namespace tfx::detail {

/// The products of one operation, each of a matrix and some tokens. They are cut no finer than the threads need,
/// because kernels run best on whole strips and many tokens. It takes its memory from the `Cpu`'s scratch.
class ProductTasks {
 public:
  /// One product: a matrix with the shape of `matrix`, and the tokens [first_token, end_token).
  struct Product {
    size_t item;  ///< The caller's number for it, such as an expert's.
    const Matrix* matrix;
    size_t first_token, end_token;
  };

  /// The part of a product that makes one tile of results. Its panels lie within `slice`.
  struct Piece {
    size_t item, first_token, tokens, first_panel, panels;
    Slice slice;
  };

  ProductTasks(Cpu& cpu, size_t capacity)
      : cpu_(&cpu), lanes_(cpu.kernels().lanes), products_(cpu.scratch().take<Product>(capacity).first(0)) {}

  /// `matrices` are all that these tokens will pass through. The product is that of the first.
  void add(size_t item, std::initializer_list<const Matrix*> matrices, size_t first_token, size_t end_token) {
    if (first_token == end_token) return;
    for (const Matrix* matrix : matrices) {
      cpu_->count(matrix->rows * matrix->format.row_bytes(matrix->columns),
                  matrix->rows * matrix->columns * (end_token - first_token));
    }
    append(products_, {item, *matrices.begin(), first_token, end_token});
  }

  /// Makes every product one of `matrix`, with the same tokens.
  void move_on_to(const Matrix& matrix) {
    for (Product& product : products_) product.matrix = &matrix;
  }

  /// Calls `body(piece, scratch)` for pieces that cover all products, each on a thread of the node that holds it.
  template <class Body>
  void run(const Body& body) const {
    const Grain grain = choose_grain();
    const auto [tasks, node_ends] = make_tasks(grain);
    cpu_->parallel_by_node(node_ends, [&, all = tasks](size_t begin, size_t end, Arena& scratch) {
      for (auto task = std::ranges::upper_bound(all, begin, {}, &Task::end_unit); begin < end; ++task) {
        const size_t stop = std::min(end, task->end_unit);
        Piece part = task->whole;
        const size_t skipped = (begin - task->first_unit) * grain.panels;
        part.first_panel += skipped;
        part.panels = std::min(part.panels - skipped, (stop - begin) * grain.panels);
        for_tiles(part, scratch, body);
        begin = stop;
      }
    });
  }

  /// Whether the strips of `matrix` alone are enough work for the threads, and any thread may as well take any of them.
  bool strips_suffice(const Matrix& matrix) const {
    return slice_count(matrix.host) == 1 && strip_count(lanes_, matrix.rows) >= wanted_units();
  }

  /// Calls `body(piece, scratch)` on this thread for some strips of every product in turn. The matrices are not sliced.
  template <class Body>
  void run_strips(size_t first, size_t end, Arena& scratch, const Body& body) const {
    for (const Product& product : products_) {
      const Slice all = slice_of(product.matrix->host, strip_count(lanes_, product.matrix->rows), 0);
      for_token_blocks(product, grains[0].tokens, [&](size_t first_token, size_t tokens) {
        const size_t panels = panels_in(*product.matrix, {first, end});
        for_tiles({product.item, first_token, tokens, first * strip_panels, panels, all}, scratch, body);
      });
    }
  }

 private:
  /// The most that a unit, which is one item of the parallel loop, may have.
  struct Grain {
    size_t panels, tokens;
  };

  /// A slice of one matrix against a block of tokens. It makes the units [first_unit, end_unit).
  struct Task {
    Piece whole;
    size_t first_unit, end_unit;
  };

  /// From coarse to fine. The inputs of 256 tokens stay in L2 while the weights pass.
  static constexpr std::array<Grain, 6> grains{
      {{strip_panels, 256}, {strip_panels, 128}, {2, 128}, {2, 64}, {1, 64}, {1, 32}}};
  static constexpr size_t tile_floats = 16384;  // results that stay in cache until they are stored

  template <class T>
  static void append(std::span<T>& list, const T& element) {
    list = {list.data(), list.size() + 1};
    list.back() = element;
  }

  /// With four units each, threads end within a quarter of their time of one another, even without stealing.
  size_t wanted_units() const { return cpu_->threads() == 1 ? 1 : 4 * cpu_->threads(); }

  /// The panels of some strips that have rows of the matrix in them.
  size_t panels_in(const Matrix& matrix, Slice strips) const {
    return std::min(strips.end * strip_panels, ceil_div(matrix.rows, lanes_)) - strips.first * strip_panels;
  }

  Grain choose_grain() const {
    for (const Grain grain : grains) {
      size_t units = 0;
      for (const auto& [item, matrix, first_token, end_token] : products_) {
        if (matrix->host.data == nullptr) return grain;  // Each piece would pack its whole strip.
        units += ceil_div(matrix->rows, grain.panels * lanes_) * ceil_div(end_token - first_token, grain.tokens);
      }
      if (units >= wanted_units()) return grain;
    }
    return grains.back();
  }

  /// Calls `visit(first_token, tokens)` for blocks of nearly equal size.
  template <class Visit>
  static void for_token_blocks(const Product& product, size_t most, const Visit& visit) {
    for (size_t first = product.first_token; first < product.end_token;) {
      const size_t left = product.end_token - first, tokens = ceil_div(left, ceil_div(left, most));
      visit(first, tokens);
      first += tokens;
    }
  }

  /// Returns the tasks of one node after another, and the unit at which those of each node end.
  std::pair<std::span<const Task>, std::span<const size_t>> make_tasks(Grain grain) const {
    size_t nodes = 1, blocks = 0;
    for (const Product& product : products_) {
      nodes = std::max(nodes, slice_count(product.matrix->host));
      blocks += ceil_div(product.end_token - product.first_token, grain.tokens);
    }
    auto tasks = cpu_->scratch().take<Task>(nodes * blocks).first(0);
    const auto node_ends = cpu_->scratch().take<size_t>(nodes);
    for (size_t node = 0, units = 0; node < nodes; node_ends[node++] = units) {
      for (const Product& product : products_) {
        const Slice slice = slice_of(product.matrix->host, strip_count(lanes_, product.matrix->rows), node);
        if (slice.first == slice.end) continue;
        const size_t panels = panels_in(*product.matrix, slice);
        for_token_blocks(product, grain.tokens, [&](size_t first_token, size_t tokens) {
          const size_t first_unit = std::exchange(units, units + ceil_div(panels, grain.panels));
          append(tasks,
                 {{product.item, first_token, tokens, slice.first * strip_panels, panels, slice}, first_unit, units});
        });
      }
    }
    return {tasks, node_ends};
  }

  template <class Body>
  void for_tiles(Piece piece, Arena& scratch, const Body& body) const {
    const size_t most = strip_panels * std::max<size_t>(1, tile_floats / (piece.tokens * strip_panels * lanes_));
    for (const size_t end = piece.first_panel + piece.panels; piece.first_panel < end; piece.first_panel += most) {
      const Arena::Scope scope(scratch);
      piece.panels = std::min(most, end - piece.first_panel);
      body(piece, scratch);
    }
  }

  Cpu* cpu_;
  size_t lanes_;
  std::span<Product> products_;
};

}  // namespace tfx::detail
