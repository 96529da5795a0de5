#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <tfx/runtime/convert.hpp>
#include <tfx/runtime/scheduler.hpp>

#include "support/devices.hpp"
#include "support/trials.hpp"

using namespace test;
using nlohmann::json;
using tfx::Token;
using enum tfx::ErrorCode;

namespace {

using Texts = std::vector<std::string>;
using Vectors = std::vector<std::vector<float>>;

/// What fixtures/make_encoders.py gave to sentence-transformers, and what came back.
struct Retrieved {
  json all = json::parse(read_file(data_path("retrieval/expected.json")));
  Texts texts = all.at("texts"), awkward = all.at("awkward");
  std::string query = all.at("query");

  std::string repeated(size_t times) const {
    return fmt::to_string(fmt::join(Texts(times, all.at("long").get<std::string>()), ""));
  }

  void check_vectors(const tfx::Model& model, const json& reference, const tfx::EmbedOptions& options = {}) const {
    const Vectors vectors = tfx::Embedder(model).embed_batch(texts, options), wanted = reference.at("vectors");
    for (size_t i = 0; i < texts.size(); ++i) CHECK(worst_error(vectors[i], wanted[i], 1) < 5e-3);
  }

  /// Calls `check` with each model that has results of this name, from its folder and from what `convert` makes of it.
  void each_model(const char* result, const std::function<void(const tfx::Model&, const json&)>& check) const {
    const TemporaryFolder folder;
    for (const auto& [name, reference] : all.at("cases").items()) {
      if (!reference.contains(result)) continue;
      INFO(name);
      tfx::convert(data_path("retrieval") / name, folder / (name + ".gguf"));
      for (const fs::path& path : {data_path("retrieval") / name, folder / (name + ".gguf")}) {
        INFO(path.filename());
        check(tfx::load(path), reference);
      }
    }
  }
};

tfx::Model retrieval_model(const char* name, const tfx::LoadOptions& options = {}) {
  return tfx::load(data_path("retrieval") / name, options);
}

tfx::Model with_file(const char* name, const char* file, const std::string& content) {
  const TemporaryFolder folder;
  fs::copy(data_path("retrieval") / name, folder.path(), fs::copy_options::recursive);
  write_file(folder / file, content);
  return tfx::load(folder.path());
}

}  // namespace

TEST_CASE("The tokenizers of encoders give Hugging Face's ids for awkward texts and for pairs") {
  const Retrieved given;
  given.each_model("ids", [&](const tfx::Model& model, const json& reference) {
    const tfx::Tokenizer& tokenizer = model.tokenizer();
    for (size_t i = 0; i < given.awkward.size(); ++i) {
      INFO(given.awkward[i]);
      CHECK(tokenizer.encode(given.awkward[i]) == reference.at("ids")[i].get<std::vector<Token>>());
    }
    if (model.info().kind != tfx::ModelKind::reranker) return;
    const tfx::TextPair pair = tokenizer.pair(tokenizer.encode(given.query), tokenizer.encode(given.texts[0]));
    CHECK(pair.tokens == reference.at("pair").get<std::vector<Token>>());
    CHECK(pair.types == reference.at("types").get<std::vector<Token>>());
  });
}

TEST_CASE("A vocab.txt alone gives the ids of tokenizer.json") {
  const Retrieved given;
  const TemporaryFolder folder;
  fs::copy(data_path("retrieval/bert"), folder.path(), fs::copy_options::recursive);
  const std::map<std::string, size_t> ids = json::parse(read_file(folder / "tokenizer.json")).at("model").at("vocab");
  Texts lines(ids.size());
  for (const auto& [word, id] : ids) lines[id] = word;
  fs::remove(folder / "tokenizer.json");
  write_file(folder / "vocab.txt", fmt::format("{}\r\n", fmt::join(lines, "\r\n")));
  given.check_vectors(tfx::load(folder.path()), given.all.at("cases").at("bert"));
}

TEST_CASE("Embedders match sentence-transformers without any option") {
  const Retrieved given;
  given.each_model("vectors", [&](const tfx::Model& model, const json& reference) {
    given.check_vectors(model, reference);
    tfx::Embedder embedder(model);
    const std::vector<float> document = reference.at("document"), cut = reference.at("cut");
    CHECK(worst_error(embedder.embed(given.texts[0], {.prompt_name = "document"}), document, 1) < 5e-3);
    CHECK(worst_error(embedder.embed(given.repeated(4), {.truncate = true}), cut, 1) < 5e-3);
    CHECK(model.info().sentence.dimensions == cut.size());
  });
}

TEST_CASE("Encoders from llama.cpp's converter match sentence-transformers") {
  const Retrieved given;
  const std::string name = GENERATE("bert", "modernbert", "nomic-bert");
  INFO(name);
  given.check_vectors(retrieval_model((name + ".gguf").c_str()), given.all.at("cases").at(name),
                      {.normalize = name == "bert"});
}

TEST_CASE("Encoders match under every placement") {
  const Retrieved given;
  for (const char* name : {"bert-dense", "mpnet", "modernbert"}) {
    for (const auto& [way, placement] : placements(Mock::open())) {
      CAPTURE(name, way);
      given.check_vectors(retrieval_model(name, {.placement = placement}), given.all.at("cases").at(name));
    }
  }
}

TEST_CASE("A vector does not depend on its neighbours, the batch size or the threads") {
  const Retrieved given;
  given.each_model("vectors", [&](const tfx::Model& model, const json& /*reference*/) {
    const Vectors together = tfx::Embedder(model, {.threads = 2}).embed_batch(given.texts);
    CHECK(tfx::Embedder(model, {.threads = 1, .batch = 7}).embed_batch(given.texts) == together);
    CHECK(tfx::Embedder(model).embed(given.texts[2]) == together[2]);
  });
}

TEST_CASE("Rerankers match sentence-transformers, and put the best first") {
  const Retrieved given;
  Texts documents = given.texts;
  std::erase(documents, "");
  given.each_model("scores", [&](const tfx::Model& model, const json& reference) {
    tfx::Reranker reranker(model);
    const std::vector<float> scores = reference.at("scores"), cut = reference.at("cut");
    const std::vector<tfx::Ranked> ranked = reranker.rank(given.query, documents);
    REQUIRE(ranked.size() == scores.size());
    CHECK(std::ranges::is_sorted(ranked, std::greater{}, &tfx::Ranked::score));
    for (const auto& [index, score] : ranked) {
      CHECK(std::abs(score - scores[index]) < 5e-3);
      CHECK(reranker.rank(given.query, {&documents[index], 1})[0].score == score);
    }
    CHECK(reranker.rank(given.query, documents, {.top_n = 1}).at(0).index == ranked[0].index);

    const Texts long_one{given.repeated(4)};
    CHECK(std::abs(reranker.rank(given.query, long_one, {.truncate = true})[0].score - cut[0]) < 5e-3);
    CHECK(std::abs(reranker.rank(given.repeated(3), long_one, {.truncate = true})[0].score - cut[1]) < 5e-3);
    check_fails(context_full, {"90"}, [&] { reranker.rank(given.query, long_one); });
  });
}

TEST_CASE("A text over the limit gets both lengths, before any is computed") {
  const Retrieved given;
  const tfx::Model model = retrieval_model("bert");
  const Texts texts{"short", given.repeated(4)};
  const std::string length = std::to_string(model.tokenizer().encode(texts[1]).size() + 2);
  const tfx::Control control{.progress = [](size_t, size_t) { FAIL_CHECK("a text was computed"); }};
  check_fails(context_full, {length, "90"}, [&] { tfx::Embedder(model).embed_batch(texts, {.control = control}); });
}

TEST_CASE("Fewer dimensions are the leading ones, scaled anew") {
  tfx::Embedder embedder(retrieval_model("bert"));
  const std::vector<float> whole = embedder.embed("the river"), two = embedder.embed("the river", {.dimensions = 2});
  const float length = std::hypot(whole[0], whole[1]);
  CHECK(worst_error(two, std::vector{whole[0] / length, whole[1] / length}, 1) < 1e-6);
  check_fails(invalid_argument, {"25", "24"}, [&] { embedder.embed("a", {.dimensions = 25}); });
  check_fails(invalid_argument, {"'title'", "query"}, [&] { embedder.embed("a", {.prompt_name = "title"}); });
}

TEST_CASE("A text that spells a control token stays text") {
  const tfx::Model model = retrieval_model("bert");
  const std::vector<Token> tokens = tfx::EmbeddingInput::of(model, "a [SEP] b").tokens;
  CHECK(std::ranges::count(tokens, tokens.back()) == 1);
}

TEST_CASE("A model of the wrong kind is named, with what to use") {
  const tfx::Model encoder = retrieval_model("bert"), reranker = retrieval_model("bert-reranker");
  check_fails(unsupported, {"a text encoder", "tfx::Embedder"}, [&] { tfx::Reranker{encoder}; });
  check_fails(unsupported, {"a text encoder", "generate"},
              [&] { tfx::Scheduler(encoder).submit(tfx::Prompt{{5}}, {}).result(); });
  check_fails(unsupported, {"a reranker", "tfx::Reranker"}, [&] { tfx::Embedder{reranker}; });
  check_fails(unsupported, {"a language model", "tfx::Chat"}, [&] { tfx::Reranker{model_named("qwen3")}; });
}

TEST_CASE("Modules that tfx would not follow are refused by name") {
  const auto modules = [](const char* path, const char* type) {
    return [=] { with_file("bert", "modules.json", json::array({{{"path", path}, {"type", type}}}).dump()); };
  };
  check_fails(unsupported, {"modules.json", "'LSTM'"}, modules("", "sentence_transformers.models.LSTM"));
  check_fails(bad_file, {"outside"}, modules("../bert/1_Pooling", "Pooling"));
  check_fails(unsupported, {"several modes"},
              [] { with_file("bert", "1_Pooling/config.json", R"({"pooling_mode": ["cls", "max"]})"); });
  check_fails(unsupported, {"softsign"},
              [] { with_file("bert-dense", "2_Dense/config.json", R"({"activation_function": "nn.Softsign"})"); });
}

TEST_CASE("Embedding and reranking stop when asked, and survive running out of memory") {
  const Texts texts{"the river", "rose"};
  tfx::Embedder embedder(retrieval_model("bert-dense"), {.threads = 1});
  tfx::Reranker reranker(retrieval_model("xlm-roberta-reranker"), {.threads = 1});
  const Vectors vectors = embedder.embed_batch(texts);
  const float best = reranker.rank("which", texts)[0].score;

  const std::stop_source stop;
  stop.request_stop();
  check_fails(cancelled, {"cancelled"}, [&] { embedder.embed_batch(texts, {.control = {stop.get_token()}}); });
  check_fails(cancelled, {"cancelled"}, [&] { reranker.rank("which", texts, {.control = {stop.get_token()}}); });
  at_each_allocation([&](Trial& trial) { trial.fails([&] { embedder.embed_batch(texts); }); });
  at_each_allocation([&](Trial& trial) { trial.fails([&] { reranker.rank("which", texts); }); });
  CHECK(embedder.embed_batch(texts) == vectors);
  CHECK(reranker.rank("which", texts)[0].score == best);
}
