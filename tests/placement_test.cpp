// Plans, and the traffic that they cause on the mock device.

#include "support/devices.hpp"
#include "support/random_adapter.hpp"

using namespace test;
using enum tfx::ErrorCode;

namespace {

using Rules = std::vector<tfx::PlacementRule>;

tfx::Plan plan_of(const std::string& name, const tfx::Placement& placement) {
  return tfx::inspect(data_path(name), {.context = 512, .placement = placement}).plan;
}

/// "device", "host" or "both".
std::string side_of(const tfx::Plan& plan, const std::string& name) {
  const auto part = std::ranges::find(plan.parts, name, &tfx::Plan::Part::name);
  REQUIRE(part != plan.parts.end());
  return part->host_bytes == 0 ? "device" : part->device_bytes == 0 ? "host" : "both";
}

struct Mocked {
  Mocked(const std::string& name, tfx::Placement placement, size_t capacity = size_t{1} << 30)
      : mock(std::make_shared<MockAccelerator>(capacity)),
        model(tfx::load(data_path("models/" + name + ".gguf"),
                        {.context = 512, .placement = (placement.device = tfx::Device(mock), placement)})) {}

  Traffic traffic_of(size_t tokens) const {
    tfx::Session session(model);
    mock->traffic = {};
    session.feed(std::vector<tfx::Token>(tokens, 7));
    return mock->traffic;
  }

  std::shared_ptr<MockAccelerator> mock;
  tfx::Model model;
};

}  // namespace

TEST_CASE("Placement rules read as people write them") {
  const Rules two{{R"(blk\.\d{1,2}\.ffn_(?=up))", false}, {"attn", true}};
  CHECK(tfx::parse_placement_rules(R"(blk\.\d{1,2}\.ffn_(?=up)=CPU,attn=CUDA)") == two);
  CHECK(tfx::parse_placement_rules("a=CUDA0,b=cuda12") == Rules{{"a", true, 0}, {"b", true, 12}});
  CHECK(tfx::parse_placement_rules("\xEF\xBB\xBF# mine\r\n\r\n  blk\\.\\d{1,2}\\.ffn_(?=up) = cpu ,\r\n\tattn=cuda") ==
        two);
  CHECK(tfx::parse_placement_rules(" \n").empty());
  for (const char* wrong : {"exps", "exps=TPU", "=CPU", "a=CPU,b", "a=TPU,b=CPU", "a=CUDA1x", "a=CUDA-1"}) {
    check_fails(invalid_argument, {"PATTERN=CPU"}, [&] { tfx::parse_placement_rules(wrong); });
  }
}

TEST_CASE("A part follows the first rule that matches, then the experts' flag, then the layers") {
  const tfx::Device device = Mock::open();
  const Rules rules{{R"(blk\.0\.attn_q\.)", true}, {R"(attn_[qk]\.)", false}, {R"(1\.ffn_down_exps)", true}};
  for (const std::string name : {"models/qwen3moe.gguf", "hf/qwen3moe"}) {
    const tfx::Plan plan = plan_of(name, {.device = device, .layers = 2, .cpu_moe = true, .rules = rules});
    for (const auto& [part, side] : std::map<std::string, std::string>{{"blk.0.attn_q.weight", "device"},
                                                                       {"blk.0.attn_v.weight", "host"},
                                                                       {"blk.0.state", "host"},
                                                                       {"blk.1.attn_q.weight", "host"},
                                                                       {"blk.1.attn_v.weight", "device"},
                                                                       {"blk.1.ffn_up_exps.weight", "host"},
                                                                       {"blk.1.ffn_down_exps.weight", "device"},
                                                                       {"blk.1.state", "device"},
                                                                       {"output.weight", "device"}}) {
      CAPTURE(name, part);
      CHECK(side_of(plan, part) == side);
    }
    CHECK(plan.unmatched_rules.empty());
    CHECK(side_of(plan_of(name, {.device = device, .cpu_moe = true, .device_experts = 3}),
                  "blk.0.ffn_up_exps.weight") == "both");
  }
}

TEST_CASE("Rules that match nothing, do not parse or lack a device are reported") {
  const Rules rules{{"expz", false}, {"token_embd", false}, {"attn_norm", true}, {"attn", true}};
  CHECK(plan_of("models/llama.gguf", {.device = Mock::open(), .rules = rules}).unmatched_rules ==
        std::vector<std::string>{"expz", "attn_norm"});
  check_fails(invalid_argument, {"'ffn_(up'", "parenthesis"},
              [] { plan_of("models/llama.gguf", {.rules = {{"ffn_(up"}}}); });
  check_fails(invalid_argument, {"'attn'", "needs a device"},
              [] { plan_of("models/llama.gguf", {.rules = {{"attn", true}}}); });
}

TEST_CASE("A plan takes no device memory, and tells what a run will take") {
  for (const std::string name : {"llama", "deepseek3", "qwen3next"}) {
    for (auto [way, placement] : placements({})) {
      CAPTURE(name, way);
      const auto idle = std::make_shared<MockAccelerator>();
      placement.device = tfx::Device(idle);
      const tfx::Plan::Memory planned = plan_of("models/" + name + ".gguf", placement).on_device;
      CHECK(idle->memory.peak() == 0);

      const Mocked run(name, placement);
      CHECK(run.mock->memory.used() == planned.weights);
      run.traffic_of(run.model.info().context);
      CHECK(run.mock->memory.peak() <= planned.total());
      CHECK(run.mock->memory.used() == planned.weights);
    }
  }
}

TEST_CASE("A model that does not fit is refused with the bytes that it needs") {
  const std::string needed = std::to_string(plan_of("models/mixtral.gguf", {.device = Mock::open()}).on_device.total());
  check_fails(out_of_memory, {"the mock", needed, "100000 are free"}, [] { Mocked("mixtral", {}, 100'000); });
  check_fails(out_of_memory, {needed, "5000 are allowed"}, [] { Mocked("mixtral", {.memory = 5000}); });
}

TEST_CASE("Fitting gives up experts, then layers, then the device") {
  tfx::Placement placement{.device = Mock::open(), .fit = true, .stream_threshold = SIZE_MAX};
  std::vector<std::string> stages;
  for (tfx::Plan plan; stages.empty() || !plan.device.empty(); placement.memory = plan.on_device.total() - 1) {
    plan = plan_of("models/mixtral.gguf", placement);
    CHECK((placement.memory == 0 || plan.on_device.total() <= placement.memory));
    std::string& sides = stages.emplace_back();
    for (const char* part :
         {"blk.0.ffn_up_exps.weight", "blk.1.ffn_up_exps.weight", "blk.0.state", "blk.1.state", "output.weight"}) {
      sides += side_of(plan, part)[0];
    }
  }
  CHECK(stages == std::vector<std::string>{"ddddd", "hdddd", "hhddd", "hhhdd", "hhhhd", "hhhhh"});
}

TEST_CASE("A session survives its device running out of memory") {
  const Reference reference("models/llama");
  const Mocked run("llama", {}, 8'000'000);
  tfx::Session session(run.model);
  {
    const tfx::Buffer hog(run.mock->memory.free() - 300'000, tfx::Device(run.mock));
    check_fails(out_of_memory, {"too little memory"}, [&] { session.feed(std::vector<tfx::Token>(500, 1)); });
  }
  CHECK(worst_error(session.feed(reference.tokens), std::span(reference.logits).last(304), 1) < 1e-2);
}

TEST_CASE("A step that is wholly on a device crosses over once each way") {
  const Traffic traffic =
      Mocked(GENERATE("gemma2", "deepseek3", "qwen3next", "lfm2moe", "stablelm-parallel", "smallthinker"), {})
          .traffic_of(1);
  CHECK(traffic.uploads == 1);
  CHECK(traffic.downloads == 1);
  CHECK(traffic.waits == 1);
}

TEST_CASE("The CPU's experts work while the device runs the shared expert and its own") {
  const tfx::Placement hybrid{.cpu_moe = true}, split{.cpu_moe = true, .device_experts = 2};
  const size_t layers = Mocked("qwen2moe", {}).model.info().layers.size();
  CHECK(Mocked("qwen2moe", hybrid).traffic_of(1).waits == layers + 1);
  // A shared expert here is a scalar gate, a gated pair and a way down; routed ones are the last two.
  CHECK(Mocked("qwen2moe", hybrid).traffic_of(1).overlapped_products == 3 * layers);
  CHECK(Mocked("qwen2moe", split).traffic_of(1).overlapped_products == 5 * layers);
}

TEST_CASE("A long step streams each of the CPU's matrices once, and never waits for the host") {
  const Mocked run("qwen3moe", {.cpu_moe = true, .stream_threshold = 20});
  size_t experts = 0;
  for (const tfx::Plan::Part& part : run.model.info().plan.parts) experts += part.host_bytes;
  CHECK(run.traffic_of(19).streamed_bytes == 0);
  CHECK(run.traffic_of(20).streamed_bytes == experts);
  CHECK(run.traffic_of(20).waits == 1);
}

TEST_CASE("Matrices that stay in their mapping run on the CPU beside a device") {
  const tfx::Model model =
      tfx::load(data_path("models/deepseek2.gguf"),
                {.repack = false,
                 .placement = {.device = Mock::open(), .cpu_moe = true, .device_experts = 1, .stream_threshold = 2}});
  CHECK(model.info().plan.stream_threshold == SIZE_MAX);
  CHECK(Reference("models/deepseek2").error(model) < 1e-2);
}

TEST_CASE("Adapters work on every placement") {
  const std::string stem = GENERATE("models/phi3", "models/qwen2moe", "models/deepseek3", "models/qwen3next");
  const RandomAdapter made(stem);
  for (const auto& [name, placement] : placements(Mock::open())) {
    const tfx::Model model = tfx::load(data_path(stem + ".gguf"), {.placement = placement});
    for (const size_t chunk : {1U, 40U}) {
      CAPTURE(stem, name, chunk);
      CHECK(made.error(model, chunk) < 1e-2);
    }
  }
}
