#pragma once

#include "tfx/backend/offload/offload.hpp"
#include "tfx/backend/offload/placed_products.hpp"

namespace tfx::detail {

/// An operation with weights or state runs where they are, and any other where its rows are.
class OffloadOps final : public PlacedOps {
 public:
  OffloadOps(std::unique_ptr<DeviceQueue> queue, std::unique_ptr<Ops> host, const WeightStore& weights)
      : sides_(std::move(queue), std::move(host), weights), products_(sides_) {}

  void begin_step(size_t rows, size_t end_layer) override {
    exposed_ = true;
    sides_.mirror.clear();
    sides_.stream.begin_step(rows, end_layer);
  }
  void end_step(Rows result) override {
    sides_.fetch({{result, Access::read}});
    finish();
  }
  void abandon_step() noexcept override { sides_.queue->abandon(); }

  void begin_layer(size_t layer) override {
    layer_start_ = sides_.mirror.mark();
    sides_.stream.begin_layer(layer);
  }
  void end_layer() override { sides_.mirror.release(layer_start_); }

  void track(std::span<std::byte> scratch) override { sides_.mirror.track(scratch, exposed_); }

  void run(bool portable, FunctionRef<void()> work) override {
    if (portable != exposed_) return work();
    const Mirror::Mark before = sides_.mirror.mark();
    if (!portable) sides_.mirror.expose(before);
    exposed_ = !portable;
    work();
    exposed_ = portable;
    if (portable) sides_.mirror.expose(before);
  }
  void hide() override { exposed_ = false; }

  void finish() override { sides_.queue->finish(); }

  Workload take_workload() override { return std::exchange(sides_.workload, {}) += sides_.host->take_workload(); }

  void look_up(const Tensor& table, std::span<const Token> indices, Rows out) override {
    sides_.fetch({{out, Access::overwrite}});
    sides_.host->look_up(table, indices, out);
  }

  void copy(Rows in, Output out, float scale) override {
    require_shape("copy", out.rows, in.count, in.width);
    perform(in, [&] { products_.copy(in, out, scale); });
  }

  void multiply(Rows x, Rows factors) override {
    require_shape("multiply", factors, x.count, factors.width == 1 ? 1 : x.width);
    perform(x, [&] { products_.multiply(x, factors); });
  }

  void activate(const Elementwise& function, Rows x) override {
    perform(x, [&] { products_.activate(function, x); });
  }

  void normalize(const Normalization& norm, Rows in, Rows out) override {
    require_shape("normalize", out, in.count, in.width);
    require_norm(norm, in.width);
    perform(in, [&] {
      if (sides_.prefers_device(in)) {
        const Rows from = sides_.read(in);
        return sides_.queue->normalize(*sides_.read(&norm), from, sides_.write(out).rows);
      }
      sides_.fetch({{in, Access::read}, {out, Access::overwrite}});
      sides_.host->normalize(norm, in, out);
    });
  }

  void rotate(const Rotation& rotation, std::span<const Segment> segments, Rows x) override {
    require_rotation(rotation, segments, x);
    perform(x, [&] {
      if (sides_.prefers_device(x)) return sides_.queue->rotate(*sides_.read(&rotation), segments, sides_.update(x));
      sides_.fetch({{x, Access::update}});
      sides_.host->rotate(rotation, segments, x);
    });
  }

  void project(Input in, std::span<const Projection> projections) override {
    for (const Projection& projection : projections) require_linear(in, *projection.linear, projection.out.rows);
    perform(in.rows, [&] { products_.project(in, projections); });
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) override {
    require_linear(in, gate, out);
    require_linear(in, up, out);
    perform(in.rows, [&] { products_.project_gated(in, gate, up, activation, out); });
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) override {
    require_heads(in, stack, out);
    perform(in, [&] { products_.project_heads(in, stack, out); });
  }

  void project_experts(Rows in, const Routing& routing, const Matrix& stack, Rows out) override {
    require_routed(in, routing, stack, out);
    if (!sides_.mirror.is_on_device(as_rows(routing))) require_choices(routing, stack.count);
    perform(in, [&] { products_.project_experts(in, routing, stack, out); });
  }

  void announce_experts(Rows in, const Routing& routing, const Experts& experts) override {
    perform(in, [&] { products_.announce_experts(in, routing, experts); });
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) override {
    require_experts(in, routing, experts, out.rows);
    perform(in.rows, [&] { products_.mix_experts(in, routing, experts, out); });
  }

  void route(const RoutingRule& rule, Rows logits, Routing out) override {
    require_rule(rule, logits, out);
    perform(logits, [&] {
      if (sides_.prefers_device(logits)) {
        RoutingRule twin = rule;
        twin.bias = sides_.read(rule.bias);
        return sides_.queue->route(twin, sides_.update(logits), sides_.access(out, Access::overwrite));
      }
      sides_.fetch({{logits, Access::update}, {as_rows(out), Access::overwrite}});
      sides_.host->route(rule, logits, out);
    });
  }

  void attend(const AttentionPass& pass) override {
    require_pass(pass);
    require(pass.shape.causal, "attend", "a model with a device can only attend causally");
    perform(pass.q, [&] {
      if (!pass.caches[0]->device().is_cpu()) return attend_on_device(pass);
      if (sides_.stream.active()) return attend_with_lent_caches(pass);
      sides_.fetch(
          {{pass.q, Access::update}, {pass.k, Access::update}, {pass.v, Access::read}, {pass.out, Access::overwrite}});
      sides_.host->attend(pass);
    });
  }

  void attention_weights(const AttentionPass& pass, size_t row, Rows out) override {
    sides_.fetch({{pass.q, Access::read}, {out, Access::overwrite}});
    finish();
    CacheCopies copies(pass, Device{});
    sides_.host->attention_weights(copies.pass, row, out);
  }

  void convolve(Vector taps, StateView history, Rows in, Rows out) override {
    require_convolution(taps, history.values, in, out);
    perform(in, [&] {
      if (history.on_device || sides_.stream.active()) {
        const Rows from = sides_.read(in);
        return sides_.queue->convolve(sides_.read(taps), sides_.update(history), from, sides_.write(out).rows);
      }
      sides_.fetch({{in, Access::read}, {out, Access::overwrite}});
      sides_.host->convolve(taps, history, in, out);
    });
  }

  void delta_rule(const DeltaRule& rule, StateView state) override {
    require_delta_rule(rule, state.values);
    perform(rule.q, [&] {
      if (state.on_device || sides_.stream.active()) {
        sides_.workload += {state.values.size_bytes(), 3 * state.values.size() * rule.q.count};
        return sides_.queue->delta_rule({rule.key_heads, rule.value_heads, sides_.read(rule.decay),
                                         sides_.read(rule.step_bias), sides_.read(rule.q), sides_.read(rule.k),
                                         sides_.read(rule.v), sides_.read(rule.gates), sides_.write(rule.out).rows},
                                        sides_.update(state));
      }
      for (const Rows rows : {rule.q, rule.k, rule.v, rule.gates}) sides_.mirror.to_host(rows, Access::read);
      sides_.fetch({{rule.out, Access::overwrite}});
      sides_.host->delta_rule(rule, state);
    });
  }

 private:
  /// A pass over copies of its caches.
  struct CacheCopies {
    CacheCopies(const AttentionPass& original, const Device& device) : pass(original) {
      for (const KvCache* cache : original.caches) caches.emplace_back(*cache, device);
      for (KvCache& cache : caches) pointers.push_back(&cache);
      pass.caches = pointers;
    }

    std::vector<KvCache> caches;
    std::vector<KvCache*> pointers;
    AttentionPass pass;
  };

  /// Runs one operation on `rows`, unless there are none, and leaves its results where the caller expects them.
  template <class Operation>
  void perform(Rows rows, const Operation& operation) {
    if (extent(rows).empty()) return;
    const Arena::Scope scope(sides_.scratch);
    const Mirror::Mark before = sides_.mirror.mark();
    operation();
    sides_.mirror.return_loans();
    if (exposed_) sides_.mirror.expose(before);
    sides_.mirror.release(before);
  }

  void attend_on_device(AttentionPass pass) {
    const AttentionShape& shape = pass.shape;
    for (size_t s = 0; s < pass.segments.size(); ++s) {
      const auto [first_row, rows, position, is_long, coordinates] = pass.segments[s];
      KvTiles::extend(*pass.caches[s], position, rows);
      const size_t seen = position + (rows + 1) / 2 - shape.first_visible(position + rows / 2);  // by the middle row
      sides_.workload +=
          {KvCache::bytes(shape, position + rows), rows * seen * shape.heads * (shape.key_size + shape.value_size)};
    }
    const auto query_norm = sides_.read(pass.query_norm), key_norm = sides_.read(pass.key_norm);
    const auto rotation = sides_.read(pass.rotation);
    sides_.queue->attend({shape, pass.segments, pass.caches, sides_.update(pass.q), sides_.update(pass.k),
                          shape.latent ? Rows{} : sides_.read(pass.v), sides_.write(pass.out).rows,
                          pointer_to(query_norm), pointer_to(key_norm), pointer_to(rotation)});
  }

  /// For a long prompt, moving a layer's cache there and back costs far less than attending on the host.
  void attend_with_lent_caches(const AttentionPass& pass) {
    const CacheCopies lent(pass, sides_.weights->device());
    try {
      attend_on_device(lent.pass);
      finish();
    } catch (...) {
      abandon_step();  // The copies must outlive the work that uses them.
      throw;
    }
    for (size_t s = 0; s < pass.caches.size(); ++s) *pass.caches[s] = KvCache(lent.caches[s], Device{});
  }

  Sides sides_;
  PlacedProducts products_;
  Mirror::Mark layer_start_;
  bool exposed_ = true;  // the running code may touch rows itself
};

TFX_INLINE std::unique_ptr<PlacedOps> make_placed_ops(std::unique_ptr<DeviceQueue> queue, std::unique_ptr<Ops> host,
                                                      const WeightStore& weights) {
  return std::make_unique<OffloadOps>(std::move(queue), std::move(host), weights);
}

}  // namespace tfx::detail
