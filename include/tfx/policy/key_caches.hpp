#pragma once

#include "tfx/backend/operations/sparse_attention.hpp"
#include "tfx/policy/mixer.hpp"

namespace tfx {
namespace detail {

/// A modifier that changes nothing. No GPU has a form of attention with it, so a pass that stores keys for
/// `op::AttendSelected` stays with their cache, even in a step that streams the host's layers to a GPU.
struct BesideSparseAttention {
  static float sink(Query /*query*/) { return -HUGE_VALF; }
};

}  // namespace detail

/// A base for mixers whose state is several `KvCache`s, such as those of attention, of an indexer and of a compressor.
/// It has all the members of a mixer but `forward`. The mixer's parts add the caches that they need as they are built.
class KeyCaches {
 public:
  using State = std::vector<KvCache>;

  /// One of the caches, in every sequence.
  struct Cache {
    size_t index = 0;
    AttentionShape shape{};
    size_t block = 1;  ///< the positions that an entry stands for

    /// This cache of one sequence, as an operand.
    CacheView view(const State& state) const { return CacheView(state[index], block); }

    /// Stores the keys of a pass that has no queries. It needs no shape and no caches, and its segments count entries.
    void store(Step& step, States<State> states, AttentionPass pass) const {
      const std::span<KvCache*> caches = step.scratch<KvCache*>(states.size());
      for (size_t s = 0; s < states.size(); ++s) caches[s] = &(*states[s])[index];
      pass.shape = shape;
      pass.caches = caches;
      if (pass.v.width == 0) pass.v = pass.k.columns(0, 0);
      step.ops().attend(pass, detail::BesideSparseAttention{});
    }

    /// Stores an entry for each row of the step.
    void store(Step& step, States<State> states, Rows k, Rows v = {}) const {
      store(step, states, {{}, step.segments(), {}, {}, k, v, {}});
    }
  };

  explicit KeyCaches(const Loader& loader)
      : device_(loader.state_device<op::AttendSelected>()), context_(loader.context()) {}

  /// Gives every sequence one more cache, with an entry for each `block` positions.
  Cache add(const AttentionShape& shape, size_t block = 1) {
    caches_.push_back({caches_.size(), shape, block});
    return caches_.back();
  }

  State make_state() const {
    State state;
    state.reserve(caches_.size());
    for (const Cache& cache : caches_) state.emplace_back(cache.shape, device_, context_ / cache.block);
    return state;
  }
  bool rewind(State& state, size_t position) const {
    return std::ranges::all_of(caches_,
                               [&](const Cache& cache) { return state[cache.index].rewind(position / cache.block); });
  }
  void archive(State& state, Archive& archive) const {
    for (const Cache& cache : caches_) state[cache.index].archive(archive, archive.position() / cache.block);
  }
  size_t state_bytes(size_t tokens) const {
    size_t bytes = 0;
    for (const Cache& cache : caches_) bytes += KvCache::bytes(cache.shape, tokens / cache.block);
    return bytes;
  }

 private:
  std::vector<Cache> caches_;
  Device device_;
  size_t context_;
};

/// Keys to attend to: a cache, and each row's selection from it. Without a selection, a row sees all that it may.
struct KeySource {
  const KeyCaches::Cache* cache = nullptr;
  Rows selection{};
};

/// Lets each row of the step attend to its keys from one or two sources, and reads no others.
inline void attend_selected(Step& step, States<KeyCaches::State> states, const std::array<KeySource, 2>& sources,
                            Rows q, Rows out, Vector sinks = {}) {
  for (size_t s = 0; s < states.size(); ++s) {
    const Segment& segment = step.segments()[s];
    const auto own = [&](const KeySource& source) -> op::AttendSelected::Source {
      if (source.cache == nullptr) return {};
      return {source.cache->view(*states[s]), source.selection.width > 0 ? source.selection.slice(segment) : Rows{}};
    };
    step.ops().run(op::AttendSelected{
        {own(sources[0]), own(sources[1])}, segment.position, sinks, q.slice(segment), out.slice(segment)});
  }
}

}  // namespace tfx
