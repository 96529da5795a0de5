#pragma once

// Matrix products, each on the side that has its matrix, and the arithmetic that joins their parts.
// The operands have been checked.

#include "tfx/backend/checks.hpp"
#include "tfx/backend/offload/sides.hpp"

namespace tfx::detail {

class PlacedProducts {
 public:
  explicit PlacedProducts(Sides& sides) : sides_(&sides) {}

  void project(Input in, std::span<const Projection> projections) {
    on_device_.clear();
    on_host_.clear();
    if (std::ranges::any_of(projections, [&](const Projection& p) { return overlap(in.rows, p.out.rows); })) {
      in.rows = copy_of(in.rows);
    }
    for (const Projection& projection : projections) {
      if (const std::optional<Linear> linear = reachable(*projection.linear)) {
        on_device_.push_back({*linear, {}, projection.activation, projection.out});
      } else {
        on_host_.push_back(projection);
      }
    }
    run_on_device(in, on_device_);
    if (on_host_.empty()) return;
    for (const Projection& projection : on_host_)
      sides_->mirror.to_host(projection.out.rows, access_of(projection.out));
    sides_->fetch({{in.rows, Access::read}});
    sides_->host->project(in, on_host_);
  }

  void project_gated(Input in, const Linear& gate, const Linear& up, const Elementwise& activation, Rows out) {
    const std::optional<Linear> device_gate = reachable(gate), device_up = reachable(up);
    if (!device_gate && !device_up) {
      sides_->fetch({{in.rows, Access::read}, {out, Access::overwrite}});
      sides_->host->project_gated(in, gate, up, activation, out);
    } else if (device_gate && device_up && activation.kind != Elementwise::callback) {
      std::array products{DeviceProduct{*device_gate, device_up, activation, out}};
      run_on_device(in, products);
    } else {
      const Rows gates = sides_->temporary(out.count, out.width);
      project(in, std::array{Projection{&gate, gates, activation}, Projection{&up, out}});
      multiply(out, gates);
    }
  }

  void project_heads(Rows in, const Matrix& stack, Rows out) {
    if (const std::optional<Linear> linear = reachable({stack})) {
      std::array products{DeviceProduct{*linear, {}, {}, out}};
      run_on_device(in, products, Selection{});
    } else {
      sides_->fetch({{in, Access::read}, {out, Access::overwrite}});
      sides_->host->project_heads(in, stack, out);
    }
  }

  void project_experts(Rows in, const Routing& routing, const Matrix& stack, Rows out) {
    const std::optional<Matrix> streamed = sides_->stream.find(stack);
    if (stack.device.count > 0) select_on_device(in, routing, {{stack}, {}, {}, out});
    if (streamed) select_on_device(in, routing, {{*streamed}, {}, {}, out});
    if (stack.host.count == 0 || streamed) return;
    sides_->fetch({{in, Access::read}, {as_rows(routing), Access::read}, {out, Access::update}});
    sides_->host->project_experts(in, routing, stack, out);
  }

  void announce_experts(Rows in, const Routing& routing, const Experts& experts) {
    if (!needs_host(experts.gate) && !needs_host(experts.up)) return;
    sides_->mirror.to_host(in, Access::read);
    sides_->mirror.to_host(as_rows(routing), Access::read);
    sides_->queue->submit();
  }

  void mix_experts(Input in, const Routing& routing, const Experts& experts, Output out) {
    const auto& [gate, up, down, activation] = experts;
    if (!sides_->mirror.is_on_device(as_rows(routing))) require_choices(routing, down.count);
    const bool on_host = needs_host(gate) && needs_host(up) && needs_host(down);
    const bool on_device = down.device.count > 0 || !on_host;
    if (gate.device.count != down.device.count || up.device.count != down.device.count ||
        (on_device && activation.kind == Elementwise::callback)) {
      return mix_stack_by_stack(in, routing, experts, out);
    }

    // The host gets its inputs first, so that it works while the device does.
    const bool result_on_device = on_device || sides_->mirror.is_on_device(out.rows);
    if (on_device && overlap(in.rows, out.rows)) in.rows = copy_of(in.rows);
    announce_experts(in.rows, routing, experts);
    if (down.device.count > 0) mix_on_device(in, routing, experts, out);
    if (down.host.count == 0) return;
    if (!on_host) {
      const WeightStream& stream = sides_->stream;
      return mix_on_device(in, routing, {*stream.find(gate), *stream.find(up), *stream.find(down), activation}, out);
    }
    const Output own = result_on_device ? Output(sides_->temporary(out.rows.count, out.rows.width)) : out;
    sides_->fetch({{own.rows, access_of(own)}});
    sides_->queue->submit();
    sides_->host->mix_experts(in, routing, experts, own);
    if (!result_on_device) return;
    const Rows from_host = sides_->read(own.rows);
    sides_->queue->copy(from_host, sides_->write(out), 1);
  }

  void multiply(Rows x, Rows factors) {
    if (sides_->prefers_device(x)) return sides_->queue->multiply(sides_->update(x), sides_->read(factors));
    sides_->fetch({{x, Access::update}, {factors, Access::read}});
    sides_->host->multiply(x, factors);
  }

  void activate(const Elementwise& function, Rows x) {
    if (function.kind != Elementwise::callback && sides_->prefers_device(x)) {
      return sides_->queue->activate(function, sides_->update(x));
    }
    sides_->fetch({{x, Access::update}});
    sides_->host->activate(function, x);
  }

  void copy(Rows in, Output out, float scale) {
    if (sides_->prefers_device(out.add ? out.rows : in)) {
      const Rows from = sides_->read(in);
      sides_->queue->copy(from, sides_->write(out), scale);
      return sides_->mirror.return_loans();
    }
    sides_->fetch({{in, Access::read}, {out.rows, access_of(out)}});
    sides_->host->copy(in, out, scale);
  }

 private:
  static bool overlap(Rows a, Rows b) {
    const auto precedes = [](Rows first, Rows second) {
      return !std::less{}(extent(second).data(), extent(first).data() + extent(first).size());
    };
    return !precedes(a, b) && !precedes(b, a);
  }

  Rows copy_of(Rows rows) {
    const Rows kept = sides_->temporary(rows.count, rows.width);
    copy(rows, kept, 1);
    return kept;
  }

  bool needs_host(const Matrix& matrix) const { return matrix.host.count > 0 && !sides_->stream.find(matrix); }

  /// For a matrix that is wholly on one side: the layer as the device can read it now, if it can.
  std::optional<Linear> reachable(const Linear& linear) const {
    if (linear.weight.host.count == 0) return linear;
    const std::optional<Matrix> streamed = sides_->stream.find(linear.weight);
    return streamed ? std::optional(Linear{*streamed, linear.bias}) : std::nullopt;
  }

  void run_on_device(Input in, std::span<DeviceProduct> products, const std::optional<Selection>& selection = {}) {
    if (products.empty()) return;
    const std::optional<Normalization> norm = sides_->read(in.norm);
    const Rows rows = sides_->read(in.rows);
    callbacks_.clear();
    for (DeviceProduct& product : products) {
      if (product.activation.kind == Elementwise::callback) {
        const Rows raw = sides_->temporary(product.out.rows.count, product.out.rows.width);
        callbacks_.push_back({std::exchange(product.activation, {}), raw, std::exchange(product.out, raw)});
      }
      const Matrix& matrix = product.linear.weight;
      const size_t matrices = product.up ? 2 : 1, outputs = product.out.rows.count;
      sides_->workload.bytes +=
          matrices * std::min(matrix.device.count, outputs) * matrix.rows * matrix.format.row_bytes(matrix.columns);
      sides_->workload.products +=
          matrices * outputs * matrix.rows * matrix.columns * matrix.device.count / matrix.count;

      product.linear.bias = sides_->read(product.linear.bias);
      if (product.up) product.up->bias = sides_->read(product.up->bias);
      const bool partly = matrix.device.count < matrix.count;
      product.out = partly ? Output(sides_->update(product.out.rows)) : sides_->write(product.out);
    }
    sides_->queue->project({rows, pointer_to(norm)}, products, selection);
    sides_->mirror.return_loans();
    for (const auto& [function, raw, out] : callbacks_) {
      activate(function, raw);
      copy(raw, out, 1);
    }
  }

  void select_on_device(Input in, const Routing& routing, DeviceProduct product) {
    const Choice* choices = sides_->access(routing, Access::read).choices.data();
    run_on_device(in, {&product, 1}, Selection{choices, routing.choices.size() / in.rows.count});
  }

  /// Leaves `out` set to add, for the other experts.
  void mix_on_device(Input in, const Routing& routing, const Experts& experts, Output& out) {
    const Rows hidden = sides_->temporary(routing.choices.size(), experts.up.rows);
    const Rows results = sides_->temporary(routing.choices.size(), experts.down.rows);
    select_on_device(in, routing, {{experts.gate}, Linear{experts.up}, experts.activation, hidden});
    select_on_device(hidden, routing, {{experts.down}, {}, {}, results});
    weigh(results, routing, experts.down.device, out);
    out.add = true;
  }

  void weigh(Rows results, const Routing& routing, const Panels& held, Output out) {
    sides_->queue->weigh(sides_->read(results), sides_->access(routing, Access::read), held, sides_->write(out));
    sides_->mirror.return_loans();
  }

  /// For stacks that are not placed alike, and for activations that only the host can compute.
  void mix_stack_by_stack(Input in, const Routing& routing, const Experts& experts, Output out) {
    if (in.norm != nullptr) {
      const Rows normed = sides_->temporary(in.rows.count, in.rows.width), from = sides_->read(in.rows);
      sides_->queue->normalize(*sides_->read(in.norm), from, sides_->write(normed).rows);
      in = normed;
    }
    const size_t uses = routing.choices.size();
    const Rows gates = sides_->temporary(uses, experts.gate.rows), hidden = sides_->temporary(uses, experts.up.rows);
    const Rows results = sides_->temporary(uses, experts.down.rows);
    project_experts(in.rows, routing, experts.gate, gates);
    project_experts(in.rows, routing, experts.up, hidden);
    activate(experts.activation, gates);
    multiply(hidden, gates);
    project_experts(hidden, routing, experts.down, results);
    weigh(results, routing, {.count = experts.down.count}, out);
  }

  struct Callback {
    Elementwise function;
    Rows raw;
    Output out;
  };

  Sides* sides_;
  // Kept between calls, so that steady decoding allocates nothing.
  std::vector<DeviceProduct> on_device_;
  std::vector<Projection> on_host_;
  std::vector<Callback> callbacks_;
};

}  // namespace tfx::detail
