// Models that have two devices, and hot experts.

#include <tfx/backend/cpu/pack.hpp>

#include "support/devices.hpp"
#include "support/kernel_checks.hpp"
#include "support/wide_model.hpp"

using namespace test;

namespace {

std::map<std::string, tfx::Placement> splits(const tfx::Device& first, const tfx::Device& second) {
  using enum tfx::Split;
  const auto named = tfx::parse_placement_rules(R"(attn_[qo]|ffn_down|\.0\.state=CUDA1,ffn_up=CPU)");
  return {
      {"layers", {.device = first, .more_devices = {second}}},
      {"layers, hot experts",
       {.device = first, .cpu_moe = true, .stream_threshold = 8, .more_devices = {second}, .hot_experts = 30000}},
      {"rows", {.device = first, .more_devices = {second}, .split = rows}},
      {"uneven rows, some experts",
       {.device = first,
        .cpu_moe = true,
        .device_experts = 3,
        .stream_threshold = 8,
        .more_devices = {second},
        .split = rows,
        .shares = {1, 2}}},
      {"rules", {.device = first, .rules = named, .stream_threshold = 8, .more_devices = {second}, .split = rows}},
  };
}

tfx::Device mock_with(size_t bytes) { return tfx::Device(std::make_shared<MockAccelerator>(bytes)); }

/// The bytes of one expert of each layer, on a device.
size_t bytes_of_a_slot(const tfx::Device& device, const fs::path& path, size_t experts) {
  const tfx::Plan all =
      tfx::inspect(path, {.placement = {.device = device, .cpu_moe = true, .hot_experts = 1 << 28}}).plan;
  return all.on_device.hot_experts / experts;
}

}  // namespace

DEVICE_TEST_CASE("Models match their references on two devices", "[quick]") {
  const tfx::Device first = TestType::open(0), second = TestType::open(1);
  for (const std::string stem : {"models/qwen2moe", "models/qwen3next", "quantized/deepseek2", "quants/llama-Q4_K_M",
                                 "current/gpt-oss", "current/nemotron_h_moe", "current/qwen3-QNVFP4"}) {
    const Reference reference(stem);
    for (const auto& [name, placement] : splits(first, second)) {
      const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.placement = placement});
      CAPTURE(stem, name);
      for (const tfx::Plan::Share& share : model.info().plan.shares) CHECK(std::ranges::max(share.part_bytes) > 0);
      const std::span tokens = std::span(reference.tokens).first(21);
      const auto expected = std::span(reference.logits).first(21 * model.info().vocabulary);
      CHECK(worst_error(all_logits(model, tokens, 10), expected, 21) <
            (stem.find_first_of("Qz") < stem.size() ? 5e-2 : 1e-2));
    }
  }
}

TEST_CASE("Layers and rows are shared out by free memory, unless shares are given") {
  const auto layers_on_first = [](const tfx::Placement& placement) {
    const tfx::Plan plan =
        tfx::make_random_model<tfx::Llama>({.keys = {{"block_count", 12}}, .options = {.placement = placement}})
            .info()
            .plan;
    size_t layers = 0;
    for (size_t part = 0; part < plan.parts.size(); ++part) {
      layers += plan.parts[part].name.ends_with(".state") && plan.shares[0].part_bytes[part] > 0 ? 1 : 0;
    }
    return layers;
  };
  CHECK(layers_on_first({.device = mock_with(300'000'000), .more_devices = {mock_with(100'000'000)}}) == 9);
  CHECK(layers_on_first({.device = Mock::open(), .more_devices = {Mock::open()}, .shares = {1, 2}}) == 4);
  CHECK(layers_on_first({.device = Mock::open(), .more_devices = {Mock::open()}, .shares = {0, 1}}) == 0);

  const tfx::Placement rows{
      .device = mock_with(2'000'000'000), .more_devices = {mock_with(6'000'000'000)}, .split = tfx::Split::rows};
  const tfx::Plan plan = wide_model("F16", false, {.placement = rows}).info().plan;
  const auto part = static_cast<size_t>(std::ranges::find(plan.parts, "blk.1.ffn_up.weight", &tfx::Plan::Part::name) -
                                        plan.parts.begin());
  CHECK(plan.shares[0].part_bytes.at(part) == size_t{2} * 512 * 192);
  CHECK(plan.shares[1].part_bytes.at(part) == size_t{2} * 512 * 576);
}

TEST_CASE("A model that fits neither of two devices fits both, and takes what its plan says") {
  const fs::path path = data_path("models/mixtral.gguf");
  const tfx::Plan::Memory whole = tfx::inspect(path, {.context = 64, .placement = {Mock::open()}}).plan.on_device;
  const size_t capacity = whole.total() - whole.weights / 4;
  const std::array mocks{std::make_shared<MockAccelerator>(), std::make_shared<MockAccelerator>()};
  tfx::Placement placement{
      .device = tfx::Device(mocks[0]), .memory = capacity, .split = GENERATE(tfx::Split::layers, tfx::Split::rows)};
  check_fails(tfx::ErrorCode::out_of_memory, {"allowed"},
              [&] { tfx::inspect(path, {.context = 64, .placement = placement}); });
  placement.more_devices = {tfx::Device(mocks[1])};
  const tfx::Model model = tfx::load(path, {.context = 64, .placement = placement});
  for (size_t i = 0; i < 2; ++i) CHECK(mocks.at(i)->memory.used() == model.info().plan.shares[i].memory.weights);
}

TEST_CASE("Placements over several devices that cannot work are refused") {
  const tfx::Device device = Mock::open(), other = Mock::open();
  const auto refused = [](std::string_view words, const tfx::Placement& placement) {
    check_fails(tfx::ErrorCode::invalid_argument, {words},
                [&] { tfx::inspect(data_path("models/llama.gguf"), {.placement = placement}); });
  };
  refused("needs device 2", {.device = device, .rules = {{"attn", true, 2}}, .more_devices = {other}});
  refused("twice", {.device = device, .more_devices = {device}});
  refused("the CPU", {.more_devices = {device}});
  refused("3 shares for 2", {.device = device, .more_devices = {other}, .shares = {1, 1, 1}});
  for (const double share : {0.0, -1.0, HUGE_VAL, std::nan("")})
    refused("shares must", {.device = device, .more_devices = {other}, .shares = {0, share}});
}

TEST_CASE("A matrix keeps its values when it moves to panels of another size") {
  const tfx::detail::Kernels& kernels = *tfx::detail::supported_kernels()[0];
  Rig rig(kernels);
  tfx::detail::Arena scratch;
  for (const tfx::Format format : tfx::Format::all()) {
    const tfx::Tensor tensor = random_weights(rig, format, 512, 70);
    for (const size_t lanes : {4U, 8U, 16U, 32U}) {
      const tfx::Matrix stack = rig.matrix({tensor, tensor}, lanes != 8);
      std::vector<std::byte> moved(tfx::detail::packed_bytes(lanes, stack), std::byte{1});
      tfx::detail::repack(stack, 1, lanes, moved, scratch);
      tfx::Matrix single = stack;
      std::vector<float> actual(512), wanted(512);
      for (size_t row = 0; row < 70; ++row) {
        single.host = {moved.data(), lanes, 0, 1};
        tfx::detail::decode_packed_row(single, row, actual);
        tensor.decode_row(row, wanted);
        CAPTURE(stack.format.name(), lanes, row);
        REQUIRE(actual == wanted);
      }
    }
  }
}

DEVICE_TEST_CASE("Hot experts change hands while a model runs, and the logits stay right", "[quick]") {
  const tfx::Device device = TestType::open();
  const auto [stem, bound] = GENERATE(table<std::string, double>(
      {{"models/qwen2moe", 1e-2}, {"current/gpt-oss-QMXFP4", 5e-2}, {"current/nemotron_h_moe", 1e-2}}));
  const fs::path path = data_path(stem + ".gguf");
  const tfx::Metadata keys = tfx::open_checkpoint(path).metadata;
  const auto experts = keys.get<size_t>(keys.get<std::string>("general.architecture") + ".expert_count");
  const size_t slot = bytes_of_a_slot(device, path, experts);
  for (const std::string& simd : {tfx::simd_targets().front(), tfx::simd_targets().back()}) {
    const tfx::Model model = tfx::load(
        path,
        {.simd = simd,
         .placement = {.device = device, .cpu_moe = true, .stream_threshold = SIZE_MAX, .hot_experts = 2 * slot + 1}});
    CAPTURE(stem, simd);
    CHECK(model.info().plan.on_device.hot_experts == 2 * slot);
    for (const size_t chunk : {512U, 13U, 3U}) CHECK(Reference(stem).error(model, chunk) < bound);
  }
}

TEST_CASE("The most used experts move to the device, which computes them while the host does the others") {
  constexpr size_t width = 32, count = 8;
  const tfx::detail::Kernels& kernels = *tfx::detail::supported_kernels()[0];
  const auto pool = std::make_shared<tfx::ThreadPool>(1);
  const auto mock = std::make_shared<MockAccelerator>();
  Rig rig(kernels);
  tfx::detail::WeightStore store(kernels, true, {tfx::Device(mock)});
  std::array<tfx::Linear, 3> stacks;
  for (tfx::Linear& stack : stacks) {
    std::vector<tfx::Tensor> tensors(count);
    for (tfx::Tensor& tensor : tensors) tensor = rig.float_tensor(width, width);
    stack = {store.add(tensors, {}, {.cache_slots = 2}, 0), store.add(std::vector(count * width, 0.25F))};
  }
  store.pack(*pool, {});
  const tfx::Experts experts{stacks[0], stacks[1], stacks[2], {tfx::Elementwise::silu}};
  const auto ops = tfx::detail::make_placed_ops(tfx::detail::make_cpu_ops(kernels, pool), store);
  const auto hot_after = [&](size_t steps, uint32_t first, uint32_t second) {
    for (uint32_t step = 0; step < steps; ++step) {
      std::array<tfx::Choice, 3> choices{{{first, 0.5F}, {second, 0.3F}, {step % 4, 0.2F}}};
      const Rows x = rig.rows(1, width), out = rig.rows(1, width), expected = rig.rows(1, width);
      rig.ops().mix_experts(x, {choices, 3}, experts, expected);
      ops->begin_step(1, 0);
      ops->mix_experts(x, {choices, 3}, experts, out);
      ops->end_step(out);
      REQUIRE(worst_error(out[0], expected[0], 1) < 1e-5);
    }
    std::vector<size_t> hot;
    const tfx::detail::Panels host = store.expert_cache().find(stacks[2]).value().weight.host;
    for (size_t expert = 0; expert < count; ++expert) {
      if (!host.holds(expert)) hot.push_back(expert);
    }
    return hot;
  };
  CHECK(hot_after(0, 0, 0) == std::vector<size_t>{0, 1});
  CHECK(hot_after(40, 7, 5) == std::vector<size_t>{5, 7});
  CHECK(hot_after(400, 7, 4) == std::vector<size_t>{4, 7});

  // A shared expert here is three products, and the hot ones are two more. The host waits once for each layer.
  const tfx::Model model = tfx::load(
      data_path("models/qwen2moe.gguf"),
      {.placement = {.device = tfx::Device(mock), .cpu_moe = true, .hot_experts = tfx::Placement::spare_memory}});
  tfx::Session session(model);
  mock->traffic = {};
  session.feed(7);
  CHECK(mock->traffic.overlapped_products == 5 * model.info().layers.size());
  CHECK(mock->traffic.waits == model.info().layers.size() + 1);
}
