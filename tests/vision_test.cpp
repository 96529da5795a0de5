#include <nlohmann/json.hpp>
#include <tfx/modality/encoders.hpp>
#include <tfx/runtime/convert.hpp>
#include <tfx/runtime/scheduler.hpp>

#include "cli/image_file.hpp"
#include "support/devices.hpp"
#include "support/gguf_bytes.hpp"
#include "support/stages.hpp"
#include "support/trials.hpp"

using namespace test;
using nlohmann::json;
using tfx::Token;
using enum tfx::ErrorCode;

namespace {

/// As `picture` in fixtures/make_vision.py.
template <class Encoder = tfx::Lfm2Vision>
tfx::Media picture(const Encoder& vision, size_t width, size_t height) {
  std::vector<uint8_t> pixels(3 * width * height);
  for (size_t i = 0; i < pixels.size(); ++i) {
    const size_t x = i / 3 % width, y = i / 3 / width;
    pixels[i] = static_cast<uint8_t>(x * (i % 3 + 1) + y * y / 37 + x / 19 * (y / 23) * 31);
  }
  return vision.encode({width, height, pixels});
}

json expected() { return json::parse(read_file(data_path("vision/expected.json"))); }

/// The conversation of a case in the fixtures: each question has an image in the middle of its text.
tfx::Prompt prompt_of(const json& reference, const tfx::Model& model, const auto& vision) {
  std::vector<tfx::Message> messages;
  for (const json& size : reference.at("sizes")) {
    if (!messages.empty()) messages.push_back({"assistant", "yes"});
    messages.push_back(
        {.role = "user", .content = "see  this", .attachments = {{picture(vision, size[0], size[1]), 4}}});
  }
  return model.chat_template().prompt(model.tokenizer(), messages);
}

void check_case(const json& reference, const tfx::Model& model, const fs::path& encoder) {
  Stages stages;
  const tfx::Prompt prompt =
      prompt_of(reference, model, tfx::Lfm2Vision(model, encoder, {.observer = &stages.recorder}));
  CHECK(prompt.tokens == reference.at("tokens").get<std::vector<Token>>());
  for (const tfx::Inset& inset : prompt.insets)
    std::ranges::copy(*inset.rows, std::back_inserter(stages.values["rows"]));
  stages.check(reference.at("stages"));
  for (const size_t batch : {512U, 37U}) {
    tfx::Session session(model, {.batch = batch});
    CHECK(worst_error(session.assign(prompt)[0], reference.at("logits").get<std::vector<float>>(), 1) < 1e-2);
  }
}

/// A user's encoder: a row of the same value for each number.
struct Levels {
  size_t width;

  tfx::Media encode(const std::vector<float>& levels, const tfx::Control& /*control*/ = {}) const {
    tfx::Media media;
    std::vector<float> rows;
    for (const float level : levels) rows.insert(rows.end(), width, level);
    media.add_rows(std::move(rows), width, /*sentinel=*/0);
    return media;
  }
};
static_assert(tfx::Encoder<Levels, std::vector<float>>);

/// A user's encoder for the dispatcher: one row, of an image's first byte.
struct Brightness {
  static constexpr std::string_view kind = "brightness";
  static bool matches(const tfx::Metadata& keys) { return keys.find<std::string>("config.model_type") == kind; }

  Brightness(const tfx::Model& backbone, const fs::path& /*path*/, const tfx::ModalityOptions& /*options*/)
      : levels{backbone.info().width} {}

  tfx::Media encode(const tfx::Image& image, const tfx::Control& /*control*/) const {
    return levels.encode({static_cast<float>(image.pixels[0])});
  }

  Levels levels;
};

}  // namespace

TEST_CASE("Every stage of LFM2-VL matches transformers, from a folder and from GGUF") {
  const TemporaryFolder folder;
  tfx::convert(data_path("vision/model"), folder / "backbone.gguf");
  const tfx::Model model = tfx::load(data_path("vision/model"));
  const json cases = expected().at("cases");
  for (const auto& [name, reference] : cases.items()) {
    INFO(name);
    if (reference.at("settings").empty()) {
      check_case(reference, model, data_path("vision/model"));
      check_case(reference, tfx::load(folder / "backbone.gguf"), data_path("vision/mmproj.gguf"));
      continue;
    }
    fs::copy(data_path("vision/model"), folder / "model");
    write_file(folder / "model/processor_config.json", json{{"image_processor", reference.at("settings")}}.dump());
    check_case(reference, model, folder / "model");
    fs::remove(folder / "model/processor_config.json");  // transformers 4 had a file of its own for them.
    write_file(folder / "model/preprocessor_config.json", reference.at("settings").dump());
    check_case(reference, model, folder / "model");
  }
}

TEST_CASE("SmolVLM and Qwen3.5 see as in transformers, from a folder and from GGUF, and after saving") {
  const std::string name = GENERATE("smolvlm", "qwen35");
  const bool from_gguf = GENERATE(false, true);
  const TemporaryFolder folder;
  const fs::path source = data_path("towers") / name, mmproj = folder / "mmproj.gguf";
  // llama.cpp's converter leaves out Qwen's limits, which are much lower here than in the published models.
  tfx::Checkpoint converted = tfx::open_checkpoint(data_path("towers/mmproj-" + name + ".gguf"));
  converted.metadata.set("clip.vision.image_min_pixels", 256);
  converted.metadata.set("clip.vision.image_max_pixels", 3000);
  write_file(mmproj, gguf_bytes(converted));
  tfx::convert(source, folder / "backbone.gguf");
  const tfx::Model model = tfx::load(from_gguf ? folder / "backbone.gguf" : source);
  const auto vision = tfx::load_encoder<tfx::Image>(model, from_gguf ? mmproj : source);
  for (const json cases = json::parse(read_file(data_path("towers/expected.json"))); const json& one : cases.at(name)) {
    CAPTURE(name, from_gguf, one.at("sizes").dump());
    tfx::Prompt prompt = prompt_of(one, model, vision);
    const std::vector<Token> more = model.tokenizer().encode("xyz");
    std::vector<float> rows;
    for (const tfx::Inset& inset : prompt.insets) std::ranges::copy(*inset.rows, std::back_inserter(rows));
    check_spread(rows, one.at("rows"));

    const std::vector<float> logits = one.at("logits");
    tfx::Session chunked(model, {.batch = 5}), restored(model);
    chunked.assign(prompt);
    chunked.save(folder / "saved");
    restored.restore(folder / "saved");
    for (tfx::Session* session : {&chunked, &restored}) CHECK(worst_error(session->feed(more, 1)[0], logits, 1) < 1e-2);

    prompt.tokens.insert(prompt.tokens.end(), more.begin(), more.end());
    CHECK(prompt.tokens == one.at("tokens").get<std::vector<Token>>());
    const tfx::GenerateOptions options{.max_tokens = 1, .sampling = tfx::Sampling::greedy(), .logprobs = 0};
    const auto chosen = tfx::Scheduler(model).submit(prompt, options).result().logprobs.at(0).chosen;
    CHECK(std::abs(chosen.logprob - tfx::Logprobs::of(logits, chosen.token, 0).chosen.logprob) < 1e-2);
  }
}

TEST_CASE("An encoder may list its heads layer by layer") {
  const tfx::Model model = tfx::load(data_path("vision/model"));
  const TemporaryFolder folder;
  tfx::Checkpoint file = tfx::open_checkpoint(data_path("vision/mmproj.gguf"));
  const std::string key = "clip.vision.attention.head_count";
  std::vector heads(file.metadata.get<size_t>("clip.vision.block_count"), file.metadata.get<int64_t>(key));
  const auto write_as = [&](std::string_view name) {
    file.metadata.set(key, heads);
    write_file(folder / name, gguf_bytes(file));
    return folder / name;
  };
  const json cases = expected().at("cases");
  const auto plain = std::ranges::find_if(cases, [](const json& each) { return each.at("settings").empty(); });
  check_case(*plain, model, write_as("even.gguf"));
  heads[1] = 1;
  CHECK(picture({model, write_as("uneven.gguf")}, 90, 70) != picture({model, folder / "even.gguf"}, 90, 70));
}

TEST_CASE("An image encoder gives the same rows under every placement") {
  const tfx::Model model = tfx::load(data_path("vision/model"));
  const fs::path mmproj = data_path("vision/mmproj.gguf");
  const std::vector<float> expected_rows = *picture({model, mmproj}, 90, 70).insets.at(0).rows;
  for (const auto& [name, placement] : placements(Mock::open())) {
    CAPTURE(name);
    const size_t free_bytes = placement.device.accelerator()->free_bytes();
    const tfx::Lfm2Vision vision(model, mmproj, {.placement = placement});
    CHECK(placement.device.accelerator()->free_bytes() < free_bytes);
    CHECK(worst_error(*picture(vision, 90, 70).insets.at(0).rows, expected_rows, 1) < 1e-3);
  }
}

TEST_CASE("Images share a step of the vision network, and each needs its grid") {
  const tfx::Model model = tfx::build_model<tfx::Lfm2Vision::Network>(
      tfx::detail::open_lfm2_vision(data_path("vision/mmproj.gguf")), {.context = 64});
  std::vector<float> patches(24 * model.info().features);
  for (size_t i = 0; i < patches.size(); ++i) patches[i] = std::sin(static_cast<float>(i));
  const std::array grids{tfx::patch_coordinates(2, 4), tfx::patch_coordinates(6, 4), tfx::patch_coordinates(3, 2)};
  tfx::Engine engine(model);
  const auto encode = [&](std::initializer_list<size_t> images, bool with_grids = true) {
    std::vector<tfx::Sequence> sequences(images.size(), tfx::Sequence(model));
    std::vector<tfx::Work> batch;
    for (const size_t image : images) {
      batch.push_back({.sequence = &sequences[batch.size()],
                       .outputs = tfx::all_rows,
                       .features = std::span(patches).first(grids[image].size() * model.info().features),
                       .coordinates = std::span(grids[image]).first(with_grids ? grids[image].size() : 0)});
    }
    return tfx::detail::values_of(engine.step(batch));
  };
  std::vector<float> apart = encode({0});
  std::ranges::copy(encode({1}), std::back_inserter(apart));
  CHECK(apart.size() == 8 * model.info().outputs);
  CHECK(encode({0, 1}) == apart);
  check_fails(invalid_argument, {"8 patches", "coordinates"}, [&] { encode({0}, false); });
  check_fails(invalid_argument, {"3 x 2 patches"}, [&] { encode({2}); });
}

TEST_CASE("A file's keys choose its encoder, from the built-in ones or a user's") {
  const tfx::Model model = tfx::load(data_path("vision/model"));
  for (const fs::path& path : {data_path("vision/model"), data_path("vision/mmproj.gguf")}) {
    CHECK((tfx::has_encoder<tfx::Image>(tfx::read_keys(path)) && !tfx::has_encoder<tfx::Sound>(tfx::read_keys(path))));
    CHECK(picture(tfx::load_encoder<tfx::Image>(model, path), 90, 70) == picture({model, path}, 90, 70));
    check_fails(unsupported, {"lfm2", "sounds need 'lfm2a'"}, [&] { tfx::load_encoder<tfx::Sound>(model, path); });
  }

  using Mine = tfx::BuiltinEncoders::With<Brightness>;
  const TemporaryFolder folder;
  write_file(folder / "config.json", R"({"model_type": "brightness"})");
  CHECK(picture(tfx::load_encoder<tfx::Image, Mine>(model, folder / ""), 90, 70).tokens.size() == 1);
  check_fails(unsupported, {"'brightness'", "images need 'lfm2'"},
              [&] { tfx::load_encoder<tfx::Image>(model, folder / ""); });
}

TEST_CASE("Images of any shape are laid out as transformers lays them out") {
  const tfx::detail::Tiling tiling({}, 32);
  for (const auto& layout : expected().at("layouts").get<std::vector<std::array<size_t, 6>>>()) {
    const tfx::detail::Extent image{layout[0], layout[1]}, whole = tiling.fitted(image);
    const auto grid = tiling.grid(image, 16).value_or(tfx::detail::Extent{1, 1});
    CHECK(std::array{image.width, image.height, grid.width, grid.height, whole.width, whole.height} == layout);
  }
  CHECK(tiling.fitted({1, 65535}).area() == size_t{256} * 32 * 32);
}

TEST_CASE("Rows in a prompt survive rewinding, forking, saving and scheduling, and other rows are computed anew") {
  const tfx::Model model = tfx::load(data_path(GENERATE("models/qwen3.gguf", "models/lfm2.gguf")));
  const Levels encoder{model.info().width};
  const auto prompt_with = [&](const std::vector<float>& levels) {
    tfx::Prompt prompt{{5, 6}};
    prompt.append(encoder.encode(levels));
    prompt.tokens.push_back(7);
    return prompt;
  };
  const auto logits = [](tfx::Session session, const tfx::Prompt& prompt) {
    const std::span<const float> row = session.assign(prompt)[0];
    return std::vector(row.begin(), row.end());
  };
  const tfx::Prompt first = prompt_with({1, -1, 2}), second = prompt_with({1, -1, -2});
  const std::vector<float> wanted = logits(tfx::Session(model), first);
  tfx::Session session(model, {.batch = 2}), restored(model, {});
  session.assign(first);
  for (const tfx::Prompt& other : {second, tfx::Prompt{first.tokens}}) {
    CHECK(logits(session.fork(), other) == logits(tfx::Session(model), other));
    CHECK(logits(session.fork(), other) != wanted);
  }

  const TemporaryFolder folder;
  session.save(folder / "saved");
  restored.restore(folder / "saved");
  restored.set_adapters({});  // All of it is computed again.
  CHECK(std::ranges::equal(restored.feed({}, 1)[0], wanted));
  restored.rewind(4);
  CHECK(std::ranges::equal(restored.feed(7), logits(tfx::Session(model), prompt_with({1, -1}))));

  tfx::Scheduler scheduler(model, {.slots = 1});
  for (const tfx::Prompt& prompt : {first, second, first}) {
    const tfx::GenerateOptions options{
        .max_tokens = 1, .sampling = {.stages = {tfx::stage::bias({{70, 99}})}}, .logprobs = 0};
    CHECK(scheduler.submit(prompt, options).result().logprobs.at(0).chosen.logprob ==
          tfx::Logprobs::of(logits(tfx::Session(model), prompt), 70, 0).chosen.logprob);
  }

  tfx::Prompt narrow{{5}};
  narrow.append(Levels{3}.encode({1}));
  check_fails(invalid_argument, {"width"}, [&] { session.assign(narrow); });
}

TEST_CASE("A later turn reuses an image, and text cannot stand for one") {
  const tfx::Model model = tfx::load(data_path("vision/model"));
  const tfx::Media image = picture({model, data_path("vision/mmproj.gguf")}, 90, 70);
  tfx::Chat chat(model);
  chat.reply_to({{.role = "user", .content = "<image>\uFDD0\uFDD10;", .attachments = {{image}}}}, {.max_tokens = 2})
      .text();
  CHECK(std::ranges::count(chat.session().tokens(), image.tokens[1]) == std::ssize(image.tokens) - 2);
  CHECK(chat.reply("and?", {.max_tokens = 2}).reused_tokens() > image.tokens.size());
  check_fails(invalid_argument, {"offset"},
              [&] { chat.reply_to({{.role = "user", .content = "é", .attachments = {{image, 1}}}}); });
}

TEST_CASE("An encoder or an image that does not fit is refused") {
  const tfx::Model model = tfx::load(data_path("vision/model"));
  const fs::path mmproj = data_path("vision/mmproj.gguf");
  const auto open = [](const tfx::Model& backbone, const fs::path& path) {
    return [=] { const tfx::Lfm2Vision vision(backbone, path); };
  };
  check_fails(bad_model, {"mmproj.gguf", "width 40", "64"}, open(tfx::load(data_path("models/lfm2.gguf")), mmproj));
  check_fails(bad_model, {"not an encoder"}, open(model, data_path("models/lfm2.gguf")));
  check_fails(unsupported, {"lfm2_vl"}, open(model, data_path("hf/lfm2")));
  check_fails(unsupported, {"an encoder"}, [&] { tfx::load(mmproj); });

  const tfx::Lfm2Vision vision(model, mmproj);
  const std::vector<uint8_t> pixels(12);
  check_fails(invalid_argument, {"empty"}, [&] { vision.encode({}); });
  check_fails(invalid_argument, {"12 bytes"}, [&] { vision.encode({2, 3, pixels}); });
  check_fails(invalid_argument, {"limits"}, [&] { vision.encode({20'000, 20'000, pixels}); });
  const std::stop_source stop;
  stop.request_stop();
  check_fails(cancelled, {"cancelled"}, [&] { vision.encode({2, 2, pixels}, {stop.get_token()}); });
}

TEST_CASE("An image encoder that runs out of memory throws an Error, leaks nothing and goes on") {
  const tfx::Model model = tfx::load(data_path("vision/model"));
  const fs::path path = data_path(GENERATE("vision/model", "vision/mmproj.gguf"));
  const tfx::ModalityOptions options{.pool = std::make_shared<tfx::ThreadPool>(1)};
  at_each_allocation([&](Trial& trial) { trial.fails([&] { tfx::Lfm2Vision(model, path, options); }); });

  const tfx::Lfm2Vision vision(model, path, options);
  const std::vector<uint8_t> pixels(12, 99);
  const auto encode = [&] { return vision.encode({2, 2, pixels}); };
  const tfx::Media whole = encode();
  at_each_allocation([&](Trial& trial) { trial.fails(encode); });
  CHECK(*encode().insets[0].rows == *whole.insets[0].rows);
}

TEST_CASE("Image files decode to what Pillow shows, and cut ones are refused") {
  size_t files = 0;
  for (fs::path path : fs::directory_iterator(data_path("vision/files"))) {
    if (path.extension() != ".rgb") continue;
    const std::string shown = read_file(path), file = read_file(path.replace_extension());
    CAPTURE(path);
    const cli::Pixels pixels = cli::decode_image(file);
    CHECK(pixels.width == static_cast<size_t>(shown[0]));
    CHECK(std::ranges::equal(pixels.rgb, shown.substr(2),
                             [](int a, char b) { return std::abs(a - static_cast<uint8_t>(b)) <= 1; }));
    for (const size_t size : {size_t{0}, size_t{5}, size_t{30}, file.size() / 2, file.size() - 25}) {
      check_fails(bad_file, {""}, [&] { cli::decode_image(file.substr(0, size)); });
    }
    ++files;
  }
  CHECK(files == 17);

  std::string huge = read_file(data_path("vision/files/grey.jpg"));
  huge.replace(huge.find("\xFF\xC0") + 5, 4, "\xF0\x01\xF0\x01");
  check_fails(invalid_argument, {"61441 x 61441"}, [&] { cli::decode_image(huge); });
}
