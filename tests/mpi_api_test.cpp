// The library as a pipeline, against the same model in one process. `mpirun -n 3` starts it with the data folder and a
// folder to write in. It is a plain program, because each rank of it runs other code.

#include <source_location>
#include <tfx/mpi/mpi.hpp>
#include <tfx/runtime/conformance.hpp>
#include <tfx/runtime/lora.hpp>
#include <tfx/runtime/scheduler.hpp>
#include <tfx/tfx.hpp>
#include <thread>

#include "support/allocations.hpp"
#include "support/mock_device.hpp"

namespace {

using namespace std::chrono_literals;
using enum tfx::ErrorCode;
using tfx::Model;
using tfx::Session;
using tfx::Token;
using Where = std::source_location;

std::filesystem::path data, scratch;
int rank = 0, checks = 0, failures = 0;
MPI_Comm pair = MPI_COMM_NULL;  // ranks 0 and 1, for the models of two layers

void check(bool holds, Where where = Where::current()) {
  ++checks;
  if (!holds) ++failures, fmt::print(stderr, "rank {}: the check in line {} failed\n", rank, where.line());
}

void check_fails(tfx::ErrorCode code, std::string_view words, const std::function<void()>& action,
                 Where where = Where::current()) {
  try {
    action();
    check(false, where);
  } catch (const tfx::Error& error) {
    const bool expected = error.code() == code && std::string_view(error.what()).find(words) != std::string_view::npos;
    if (!expected) fmt::print(stderr, "{}\n", error.what());
    check(expected, where);
  }
}

std::vector<Token> some_tokens(size_t count, size_t seed = 1) {
  std::vector<Token> tokens(count);
  for (size_t i = 0; i < count; ++i) tokens[i] = static_cast<Token>((i + seed) * (i + 7 * seed) % 290);
  return tokens;
}

std::vector<float> values(tfx::Rows rows) { return {rows.data, rows.data + rows.count * rows.width}; }
std::filesystem::path file(std::string_view name) { return data / "models" / fmt::format("{}.gguf", name); }
const tfx::SessionOptions small{.threads = 1, .batch = 16};

/// Rank 0 calls `test(piped, alone)` while the others follow.
template <class F = tfx::Builtin>
void on_pipeline(MPI_Comm ranks, std::string_view name, const std::function<void(const Model&, const Model&)>& test,
                 const tfx::mpi::Options& sharing = {.chunk = 5}, tfx::LoadOptions options = {}) {
  if (ranks == MPI_COMM_NULL) return;
  options.threads = 1;
  options.pipeline = tfx::mpi::pipeline(ranks, sharing);
  const Model model = tfx::load<F>(file(name), options);
  rank == 0 ? test(model, tfx::load(file(name))) : tfx::mpi::follow(model);
}

void conforms(const Model& piped, const Model& alone) {
  for (const uint64_t seed : {1U, 2U, 3U}) check(tfx::check_conformance(piped, seed).passed());
  check(piped.state_bytes(100) == alone.state_bytes(100));
  check(piped.info().layers == alone.info().layers && piped.info().ranks.size() == 3);
}

void rewinds_and_forks(const Model& piped, const Model& alone) {
  Session ours(piped, small), theirs(alone, small);
  const auto agree = [](Session& one, Session& other, size_t count) {
    return values(one.feed(some_tokens(count, count), count)) == values(other.feed(some_tokens(count, count), count));
  };
  check(agree(ours, theirs, 30));
  ours.checkpoint();
  check(agree(ours, theirs, 200));
  Session our_fork = ours.fork(), their_fork = theirs.fork();
  for (const size_t size : {228U, 40U, 3U}) {  // Within a window, beyond one, and before the checkpoint.
    ours.rewind(size);
    theirs.rewind(size);
    check(agree(ours, theirs, 9));
  }
  check(agree(our_fork, their_fork, 4) && our_fork.reused_tokens() == 230);
}

void saves_and_restores(const Model& piped, const Model& alone) {
  for (const auto& [writer, reader] : {std::pair(piped, alone), {alone, piped}, {piped, piped}}) {
    Session saved(writer, small), restored(reader, small);
    saved.feed(some_tokens(20));
    saved.checkpoint();
    saved.feed(some_tokens(50));
    saved.save(scratch / "mpi.session");
    restored.restore(scratch / "mpi.session");
    check(std::ranges::equal(restored.feed(5), saved.feed(5)) && restored.reused_tokens() == 70);
  }
}

void cancels(const Model& piped, const Model& alone) {
  const std::vector<Token> prompt = some_tokens(100);
  Session session(piped, small);
  std::stop_source stop;
  const tfx::Control control{stop.get_token(), [&](size_t done, size_t) { done >= 48 && stop.request_stop(); }};
  check_fails(cancelled, "cancelled", [&] { session.assign(prompt, 1, control); });
  check(std::ranges::equal(session.assign(prompt), Session(alone, small).assign(prompt)));
  check(session.reused_tokens() == 48);
}

void chats_and_embeds(const Model& piped, const Model& alone) {
  tfx::Chat ours(piped, {.session = small}), theirs(alone, {.session = small});
  const tfx::GenerateOptions plain{.max_tokens = 20, .sampling = {.seed = 1}};
  tfx::GenerateOptions guessing = plain;
  guessing.drafter = tfx::PromptLookup{.shortest = 1};
  guessing.fixed_draft = true;
  for (const char* question : {"Why is the sky blue?", "And at night?"}) {
    check(ours.reply(question, guessing).text() == theirs.reply(question, plain).text());
  }
  const std::vector texts{some_tokens(50), some_tokens(3), some_tokens(5, 1)};
  check(tfx::Embedder(piped, small).embed_batch(texts) == tfx::Embedder(alone, small).embed_batch(texts));
}

void schedules(const Model& piped, const Model& alone) {
  tfx::Scheduler scheduler(piped, {.slots = 5, .chunk = 8, .session = small});
  const auto options = [](size_t job) {
    return tfx::GenerateOptions{.max_tokens = 9 + job, .sampling = {.seed = job}};
  };
  std::vector<tfx::Job> jobs;
  jobs.reserve(12);
  for (size_t job = 0; job < 12; ++job) {
    tfx::GenerateOptions guessing = options(job);
    if (job % 3 == 0) guessing.drafter = tfx::PromptLookup{.shortest = 1};
    jobs.push_back(scheduler.submit({some_tokens(3 + 7 * job, job % 4)}, guessing));
  }
  tfx::Job unwanted = scheduler.submit({some_tokens(400)});
  unwanted.cancel();
  for (size_t job = 0; job < jobs.size(); ++job) {
    // A session of this thread shares the pipeline with the scheduler's.
    Session session(job % 2 == 0 ? alone : piped, small);
    check(jobs[job].result().text == tfx::Generation(session, some_tokens(3 + 7 * job, job % 4), options(job)).text());
  }
  check(unwanted.result().reason == tfx::StopReason::cancelled);
}

void carries_large_messages(const Model& piped, const Model& alone) {
  const std::vector<Token> tokens = some_tokens(60);
  const auto logits = [&](const Model& model) {  // 22 MB of them
    std::vector<tfx::Sequence> sequences(300, tfx::Sequence(model));
    std::vector<tfx::Work> batch;
    batch.reserve(sequences.size());
    for (tfx::Sequence& sequence : sequences) batch.push_back({&sequence, tokens, {}, tokens.size()});
    return values(tfx::Engine(model, std::make_shared<tfx::ThreadPool>(1)).step(batch));
  };
  check(logits(piped) == logits(alone));
}

void adapts(const Model& piped, const Model& alone) {
  const auto logits = [](const Model& model, float scale) {
    const tfx::Adapter adapter = tfx::load_adapter(model, data / "adapted/llama-lora.gguf").scaled(scale);
    return values(Session(model, {.threads = 1, .adapters = {adapter}}).feed(some_tokens(20), 20));
  };
  check(logits(piped, 0.5F) == logits(alone, 0.5F) && logits(piped, 1) != logits(alone, 0.5F));
}

void refuses_misuse(const Model& piped, const Model& /*alone*/) {
  tfx::Engine engine(piped, std::make_shared<tfx::ThreadPool>(1));
  tfx::Sequence sequence(piped);
  const std::vector<Token> tokens = some_tokens(20), wrong{1, 2, 3, 4, 5, 6, 7, 8, 9, -1};
  const tfx::Work work{&sequence, tokens};
  check_fails(unsupported, "all the layers", [&] { engine.step(work, {.end_layer = 1}); });
  check_fails(invalid_argument, "out of range", [&] { engine.step({&sequence, wrong}); });
  check(sequence.size() == 0);
  check_fails(invalid_argument, "no step", [&] { engine.finish(); });
  engine.start({&work, 1});
  check_fails(invalid_argument, "under way", [&] { engine.step(work); });
  engine.start({&work, 1});
  check_fails(invalid_argument, "for each rank", [&] { engine.start({&work, 1}); });
  check_fails(invalid_argument, "after rank 0", [&] { tfx::mpi::follow(piped); });
}

void places_each_rank_on_its_device() {
  for (const size_t layers : {SIZE_MAX, size_t{1}}) {
    const tfx::Placement placement{
        .device = tfx::Device(std::make_shared<test::MockAccelerator>()), .layers = layers, .stream_threshold = 4};
    const auto test = [](const Model& piped, const Model& alone) {
      const std::vector<float> ours = values(Session(piped, small).feed(some_tokens(40), 40));
      const std::vector<float> theirs = values(Session(alone, small).feed(some_tokens(40), 40));
      check(std::ranges::equal(ours, theirs, [](float a, float b) { return std::abs(a - b) < 1e-2F; }));
      check(piped.info().ranks[1].device == "the mock" && piped.info().plan.on_device.state > 0);
    };
    on_pipeline(pair, "qwen3next", test, {.layers = {2, 2}, .chunk = 5}, {.placement = placement});
  }
}

// A family of one's own, which lets a test run code inside each rank's layer.

std::function<void(size_t position)> in_layer;

struct HookedFfn : tfx::GatedFfn<tfx::Silu> {
  using GatedFfn::GatedFfn;

  void forward(tfx::Step& step, tfx::Input in, tfx::Output out) const {
    if (in_layer) in_layer(step.segments().back().position + step.segments().back().rows);
    GatedFfn::forward(step, in, out);
  }
};
using Hooked = tfx::Replace<tfx::Qwen3, tfx::GatedFfn<tfx::Silu>, HookedFfn>;

/// `hook` gets the size that the step's last sequence is reaching.
void hooked(std::function<void(size_t)> hook, const std::function<void(const Model&, const Model&)>& test) {
  in_layer = std::move(hook);
  on_pipeline<Hooked>(pair, "qwen3", test, {.chunk = 8});
  in_layer = {};
}

/// Returns only if the other rank is here at the same time.
bool meet() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(pair, &request);
  int met = 0;
  for (int tries = 0; met == 0 && tries < 20'000; ++tries) {
    MPI_Test(&request, &met, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(1ms);
  }
  return met != 0;
}

void keeps_both_ranks_busy() {
  // Pieces of 8 in steps of 16: rank 0 is one piece ahead, within a step and from one step to the next.
  int meetings = 0;
  hooked([&](size_t size) { meetings += (rank == 0 ? size > 8 : size < 32) && meet() ? 1 : 0; },
         [](const Model& piped, const Model&) { Session(piped, small).feed(some_tokens(32)); });
  check(rank > 1 || meetings == 3);

  // Of two generations, each rank works on one: rank 0's 10th step meets rank 1's 9th.
  int steps = 0;
  std::atomic<bool> submitted = false;
  hooked(
      [&](size_t) {
        if (rank == 0) submitted.wait(false);
        meetings += ++steps == 10 - rank && meet() ? 1 : 0;
      },
      [&](const Model& piped, const Model&) {
        tfx::Scheduler scheduler(piped, {.session = small});
        const tfx::GenerateOptions options{.max_tokens = 10,
                                           .sampling = tfx::Sampling::only({tfx::stage::bias({{70, 99}})})};
        std::array jobs{scheduler.submit({{1}}, options), scheduler.submit({{2}}, options)};
        submitted = true;
        submitted.notify_one();
        for (tfx::Job& job : jobs) check(job.result().generated_tokens == 10);
      });
  check(rank > 1 || meetings == 4);
}

void survives_a_failed_step() {
  bool thrown = false;
  hooked(
      [&](size_t size) {
        if (rank == 1 && size == 16 && !std::exchange(thrown, true)) throw tfx::Error(out_of_memory, "no room");
      },
      [](const Model& piped, const Model& alone) {
        const std::vector<Token> prompt = some_tokens(40);
        Session session(piped, small);  // Nobody waits for the step that fails.
        check_fails(out_of_memory, "rank 1: no room", [&] { session.assign(prompt); });
        check(std::ranges::equal(session.assign(prompt), Session(alone, small).assign(prompt)));
        check(session.reused_tokens() == 8);
      });
}

void cancels_while_another_rank_computes() {
  bool held = false;
  hooked([&](size_t) { rank == 1 && !std::exchange(held, true) && meet() && meet(); },
         [](const Model& piped, const Model& alone) {
           Session session(piped, small);
           std::stop_source stop;
           std::jthread canceller([&] { meet(), stop.request_stop(); });
           check_fails(cancelled, "cancelled", [&] { session.feed(some_tokens(5), 1, {stop.get_token()}); });
           canceller.join();
           check(meet());  // Rank 1 has been in its layer all along.
           check(std::ranges::equal(session.feed(some_tokens(7, 2)), Session(alone, small).feed(some_tokens(7, 2))));
         });
}

void decodes_without_allocating() {
  size_t before = 0;
  hooked(
      [&](size_t size) {
        if (size == 30) before = test::allocations();
        if (size == 60) check(test::allocations() == before);
      },
      [](const Model& piped, const Model&) {
        Session session(piped, small);
        for (const Token token : some_tokens(60)) session.feed(token);
      });
  check(rank > 1 || before > 0);
}

/// Scales each row by a function of its token.
struct TokenScale {
  explicit TokenScale(const tfx::Loader& loader) { loader.depend_on_tokens(); }
  static void forward(tfx::Step& step, tfx::Rows x) {
    for (size_t row = 0; row < x.count; ++row) {
      for (float& value : x[row]) value *= 1 + static_cast<float>(step.tokens()[row] % 3);
    }
  }
};

struct WithoutLaterKeys {
  static void prepare(tfx::Checkpoint& view) {
    for (const char* name : {"blk.1.attn_k", "blk.1.attn_v"}) view.erase(name);
  }
};

/// Llama, with options for its attention and a skip connection from the embedding to each layer.
template <class... Options>
using Skipping = tfx::Family<"llama",
                             tfx::Branches<tfx::Add<tfx::NamedNorm<"attn_norm", tfx::RmsNorm>,
                                                    tfx::Attention<tfx::Rope<tfx::Adjacent>, Options...>>,
                                           tfx::Add<tfx::NamedNorm<"ffn_norm", tfx::RmsNorm>, tfx::GatedFfn<tfx::Silu>>,
                                           tfx::Add<tfx::Recall<"embedding">, TokenScale>>,
                             tfx::Prologue<tfx::Keep<"embedding">>, tfx::OutputNorm<tfx::RmsNorm>>;

void carries_shared_values_and_refuses_the_rest() {
  on_pipeline<Skipping<>>(pair, "llama", [](const Model& piped, const Model& /*plain*/) {
    const Model alone = tfx::load<Skipping<>>(file("llama"));
    check(values(Session(piped, small).feed(some_tokens(40), 9)) ==
          values(Session(alone, small).feed(some_tokens(40), 9)));
    check(tfx::check_conformance(piped).passed());

    tfx::Sequence sequence(piped);
    const std::array<tfx::Coordinates, 1> place{};
    check_fails(unsupported, "coordinates", [&] {
      tfx::Engine(piped).step({.sequence = &sequence, .tokens = some_tokens(1), .coordinates = place});
    });
  });
  if (pair == MPI_COMM_NULL) return;
  using Sharing = tfx::Extend<Skipping<tfx::If<tfx::InLayers<1>, tfx::SharedKeys>>, WithoutLaterKeys>;
  check_fails(unsupported, "layer 1 reads the state of layer 0",
              [] { tfx::load<Sharing>(file("llama"), {.threads = 1, .pipeline = tfx::mpi::pipeline(pair)}); });
  check_fails(unsupported, "not causal", [] {
    tfx::load<Skipping<tfx::Bidirectional>>(file("llama"), {.threads = 1, .pipeline = tfx::mpi::pipeline(pair)});
  });
}

void fails_on_every_rank() {
  const auto load = [](const std::filesystem::path& path, const tfx::Control& control = {}) {
    return tfx::load(path, {.threads = 1, .control = control, .pipeline = tfx::mpi::pipeline(MPI_COMM_WORLD)});
  };
  check_fails(io, "rank 2: ", [&] { load(file(rank == 2 ? "absent" : "lfm2")); });
  check_fails(bad_model, "different models", [&] { load(file(rank == 1 ? "lfm2moe" : "lfm2")); });
  check_fails(invalid_argument, "more ranks than layers", [&] { load(file("llama")); });
  std::stop_source stop;
  const tfx::Control stops_midway{stop.get_token(), [&](size_t, size_t) { rank == 1 && stop.request_stop(); }};
  check_fails(cancelled, "rank 1: ", [&] { load(file("lfm2"), stops_midway); });

  const Model model = load(file("lfm2"));
  if (rank == 0) check_fails(device_failure, "has left", [&] { Session(model, small).feed(1); });
  if (rank == 2) tfx::mpi::follow(model);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  data = argv[1], scratch = argv[2];
  const auto load_whole = [] { return tfx::load(file("lfm2"), {.pipeline = tfx::mpi::pipeline(MPI_COMM_WORLD)}); };
  check_fails(invalid_argument, "not initialised", load_whole);
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank < 2 ? 0 : MPI_UNDEFINED, rank, &pair);

  for (const char* name : {"gemma2", "smallthinker", "lfm2", "qwen3next"}) {
    on_pipeline(MPI_COMM_WORLD, name, [](const Model& piped, const Model& alone) {
      for (const auto test : {conforms, rewinds_and_forks, saves_and_restores, cancels, schedules}) test(piped, alone);
    });
  }
  on_pipeline(MPI_COMM_WORLD, "qwen3next", chats_and_embeds);
  on_pipeline(pair, "llama", adapts);
  on_pipeline(pair, "llama", refuses_misuse);
  on_pipeline(pair, "llama", carries_large_messages, {.chunk = SIZE_MAX});
  carries_shared_values_and_refuses_the_rest();
  places_each_rank_on_its_device();
  keeps_both_ranks_busy();
  survives_a_failed_step();
  cancels_while_another_rank_computes();
  decodes_without_allocating();
  fails_on_every_rank();

  // A model may outlive MPI.
  const Model last = load_whole();
  if (rank != 0) tfx::mpi::follow(last);
  MPI_Finalize();
  if (rank == 0) check_fails(device_failure, "has left", [&] { Session(last, small).feed(1); });
  fmt::print("rank {}: {} checks, {} failed\n", rank, checks, failures);
  return failures == 0 ? 0 : 1;
}
