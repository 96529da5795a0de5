#pragma once

#include <fmt/ranges.h>

#include <numeric>

#include "tfx/backend/cpu/pack.hpp"
#include "tfx/mpi/division.hpp"
#include "tfx/mpi/free_memory.hpp"
#include "tfx/mpi/leader.hpp"
#include "tfx/mpi/model_parts.hpp"
#include "tfx/mpi/mpi.hpp"

namespace tfx::detail {

/// One rank's part in loading a model. All ranks go through the same rounds and reach the same verdicts:
///
/// 1. They compare the files that they have, and outline for each other those that some lack.
/// 2. Each checks the whole model, without its matrices, and finds which layers it could hold.
/// 3. They divide the layers, and each loads its own.
class JointLoad {
 public:
  JointLoad(std::shared_ptr<Ring> ring, std::filesystem::path path, LoadOptions options, const mpi::Options& wishes)
      : ring_(std::move(ring)), path_(std::move(path)), options_(std::move(options)), wishes_(&wishes) {}

  std::shared_ptr<ModelData> run(std::span<const Variant> variants, bool fill) {
    // Another rank's failure ends a long load here too.
    std::stop_source stop;
    const auto request_stop = [&] { stop.request_stop(); };
    const std::stop_callback by_caller(options_.control.stop, request_stop), by_ring(ring_->trouble(), request_stop);
    options_.control.stop = stop.get_token();
    try {
      return load(variants, fill);
    } catch (const Error& error) {
      throw ring_->fail(error);
    } catch (...) {  // The caller's own, from a callback.
      ring_->fail(on_rank(ring_->rank(), current_error()));
      throw;
    }
  }

 private:
  /// What a rank has found out about the whole model.
  struct Survey {
    ModelInfo info;
    uint64_t settings = 0;
    Declarations declared;
    std::vector<LayerCost> costs{};
    std::vector<std::optional<std::string>> missing{};  ///< by layer, a file that it needs and this rank lacks
    std::set<std::string> matrices{};
  };

  /// What a rank tells the others before the layers are divided.
  struct Offer {
    std::string terms, host;
    FreeMemory free;
    Capacity capacity;
    std::vector<LayerCost> costs;
    std::vector<size_t> wanted;
  };

  std::shared_ptr<ModelData> load(std::span<const Variant> variants, bool fill) {
    ModelParts parts = here([&] { return ModelParts(path_); });
    pool_parts(parts);
    const uint64_t sampled = here([&] { return parts.complete(); });
    WeightDigest digest(parts.view());
    Recognized found = here([&] { return recognize(parts.view(), options_, variants); });
    Survey whole = here([&] { return survey(found, parts); });

    const std::vector<size_t> counts = divide(gather_offers(whole));
    LoadContext& own = found.source;
    own.first_layer =
        std::accumulate(counts.begin(), counts.begin() + static_cast<ptrdiff_t>(ring_->rank()), size_t{0});
    own.end_layer = own.first_layer + counts[ring_->rank()];
    own.digest = &digest;
    own.declared = whole.declared;
    std::shared_ptr<ModelData> model = here([&] {
      for (size_t layer = own.first_layer; layer < own.end_layer; ++layer) {
        if (const auto& file = whole.missing[layer])
          throw Error(ErrorCode::io, "layer {} needs {}, which is not there", layer, *file);
      }
      std::shared_ptr<ModelData> part = assemble(*found.variant, own, {}, options_, fill);
      if (fill && ring_->rank() == 0) load_text(*part, parts.view().metadata, path_.string(), options_);
      return part;
    });

    if (fill) model->identity = [whole = identify(digest, *model, parts)] { return whole; };
    model->sampled_identity = sampled;
    model->settings = whole.settings;
    model->elsewhere = std::move(whole.matrices);
    for (const auto& [name, tensor] : model->origins.tensors) model->elsewhere.erase(name);
    whole.info.formats = std::move(found.formats);
    const size_t least_batch = describe(model->info, std::move(whole.info), counts);
    if (fill && ring_->size() > 1) connect(*model, least_batch);
    return model;
  }

  /// Does work that may fail on this rank alone, and so says which rank it was.
  template <class Work>
  std::invoke_result_t<Work> here(const Work& work) const {
    try {
      return naming(path_.native(), work);
    } catch (const Error& error) {
      throw on_rank(ring_->rank(), error);
    }
  }

  template <class Write>
  std::vector<Bytes> exchange(const Write& write) const {
    Bytes own;
    write(Packer(own));
    return ring_->exchange(std::move(own));
  }

  struct Listing {
    std::string path;
    std::vector<uint64_t> digests;  ///< by part; 0 if the rank lacks it
  };

  std::vector<Listing> gather_listings(const ModelParts& parts) const {
    std::vector<uint64_t> digests(parts.count());
    for (size_t part = 0; part < digests.size(); ++part) {
      Checksum sum;
      sum.add(parts.outline(part));
      digests[part] = parts.outline(part).empty() ? 0 : sum.value() | 1U;
    }
    std::vector<Listing> listings;
    for (const Bytes& message :
         exchange([&](const Packer& out) { out.field(version), out.field(path_.native()), out.field(digests); })) {
      Unpacker in(message);
      if (const std::string theirs = in.text(); theirs != version) {
        throw Error(ErrorCode::unsupported, "rank {} runs tfx {}, and rank {} runs tfx {}", ring_->rank(), version,
                    listings.size(), theirs);
      }
      listings.push_back({in.text(), unpack_value<std::vector<uint64_t>>(in)});
    }
    return listings;
  }

  void pool_parts(ModelParts& parts) const {
    const std::vector<Listing> listings = gather_listings(parts);
    const auto differ = [&](size_t one, size_t other) {
      return Error(ErrorCode::bad_model, "the ranks hold different models: {} on rank {} is not {} on rank {}",
                   listings[other].path, other, listings[one].path, one);
    };
    for (size_t rank = 1; rank < listings.size(); ++rank) {
      if (listings[rank].digests.size() != listings[0].digests.size()) throw differ(0, rank);
    }
    for (size_t part = 0; part < parts.count(); ++part) {
      const auto has_it = [&](const Listing& listing) { return listing.digests[part] != 0; };
      const auto source = static_cast<size_t>(std::ranges::find_if(listings, has_it) - listings.begin());
      if (source == listings.size()) {
        throw Error(ErrorCode::io, "no rank has part {} of {}, {}", part + 1, parts.count(), parts.file(part));
      }
      for (size_t rank = source; rank < listings.size(); ++rank) {
        if (has_it(listings[rank]) && listings[rank].digests[part] != listings[source].digests[part]) {
          throw differ(source, rank);
        }
      }
      if (std::ranges::all_of(listings, has_it)) continue;
      const std::vector<Bytes> sent = ring_->exchange(source == ring_->rank() ? parts.outline(part) : Bytes());
      if (!has_it(listings[ring_->rank()])) here([&] { parts.adopt(part, sent[source]); });
    }
  }

  Survey survey(const Recognized& found, const ModelParts& parts) const {
    const std::shared_ptr<ModelData> whole =
        assemble(*found.variant, found.source, {}, {.context = options_.context, .simd = options_.simd}, false);
    Survey result{whole->info, whole->settings, whole->network.declared};
    const Kernels& kernels = whole->weights.kernels();
    for (size_t layer = 0; layer < whole->network.layers.size(); ++layer) {
      WeightStore store(kernels, false);
      LoadContext built = found.source;
      built.store = &store;
      built.declared = result.declared;
      built.first_layer = layer;
      built.end_layer = layer + 1;
      const Network network = found.variant->build(built, {});

      LayerCost& cost = result.costs.emplace_back(LayerCost{network.state_bytes(whole->info.plan.tokens)});
      cost.end_bytes += store.table_bytes();
      for (const Inventory::Item& item : built.matrices) {
        (item.layer ? cost.bytes : cost.end_bytes) += item.matrix.count * packed_bytes(kernels.lanes, item.matrix);
      }
      std::optional<std::string>& missing = result.missing.emplace_back();
      for (const std::string& name : built.claimed) missing = missing ? missing : parts.missing_file(name);
      for (const auto& [name, tensor] : built.origins.tensors) result.matrices.insert(name);
    }
    return result;
  }

  /// Each rank sums the tensors that it has loaded, and then those of the rest that it has.
  uint64_t identify(WeightDigest& digest, const ModelData& model, const ModelParts& parts) const {
    std::set<std::optional<std::string>> loaded;
    for (const auto& [name, tensor] : model.origins.tensors) loaded.insert(digest.tensor_at(tensor.row(0)));
    WeightDigest::Sums all;
    for (const bool first_round : {true, false}) {
      const auto wanted = [&](const std::string& name) {
        return parts.has_bytes(name) && (first_round ? loaded.contains(name) : !all.contains(name));
      };
      const WeightDigest::Sums own = here([&] {
        ThreadPool pool(options_.threads);
        return digest.finish(wanted, pool, options_.control.stop);
      });
      for (const Bytes& message : exchange([&](const Packer& out) {
             for (const auto& [name, sum] : own) out.field(name), out.value(sum);
           })) {
        for (Unpacker in(message); !in.rest().empty();) {
          const std::string name = in.text();
          all[name] = in.value<uint64_t>();
        }
      }
    }
    return WeightDigest::combine(all);
  }

  /// All that must be alike on every rank, in words.
  std::string terms(const ModelInfo& info) const {
    Checksum policies;
    for (const std::string& part : info.layers) policies.add(part);
    policies.add(info.input + info.output);
    return fmt::format("a context of {}, {} weights, {} cache and the composition {:08x}", info.context,
                       options_.quantize ? options_.quantize->name() : "stored",
                       options_.quantized_cache ? "a Q8_0" : "an F16", policies.value() >> 32);
  }

  std::vector<Offer> gather_offers(const Survey& whole) const {
    const auto write = [&](const Packer& out) {
      std::vector<uint8_t> holds(whole.missing.size());
      std::ranges::transform(whole.missing, holds.begin(), [](const auto& file) { return !file; });
      out.field(terms(whole.info));
      out.field(host_name());
      out.value(wishes_->memory != 0 ? FreeMemory{} : here([&] { return free_memory(options_.placement); }));
      out.value(wishes_->memory);
      out.field(holds);
      out.field(whole.costs);
      out.field(wishes_->layers);
    };
    std::vector<Offer> offers;
    for (const Bytes& message : exchange(write)) {
      Unpacker in(message);
      offers.push_back({in.text(),
                        in.text(),
                        in.value<FreeMemory>(),
                        {in.value<size_t>(), unpack_value<std::vector<uint8_t>>(in)},
                        unpack_value<std::vector<LayerCost>>(in),
                        unpack_value<std::vector<size_t>>(in)});
      if (offers.back().terms == offers[0].terms) continue;
      throw Error(ErrorCode::invalid_argument,
                  "the ranks load the model differently: rank 0 with {}, and rank {} with {}", offers[0].terms,
                  offers.size() - 1, offers.back().terms);
    }
    return offers;
  }

  /// How many layers each rank takes. Costs depend a little on the SIMD target, so all go by rank 0's.
  static std::vector<size_t> divide(const std::vector<Offer>& offers) {
    const size_t layers = offers[0].costs.size();
    if (offers.size() > layers) {
      throw Error(ErrorCode::invalid_argument, "there are more ranks than layers: {} ranks for a model of {}",
                  offers.size(), layers);
    }
    if (const std::vector<size_t>& wanted = offers[0].wanted; !wanted.empty()) {
      if (wanted.size() == offers.size() && std::ranges::min(wanted) > 0 && std::ranges::max(wanted) <= layers &&
          std::accumulate(wanted.begin(), wanted.end(), size_t{0}) == layers) {
        return wanted;
      }
      throw Error(ErrorCode::invalid_argument,
                  "the shares {} do not divide {} layers among {} ranks, with one at least for each",
                  fmt::join(wanted, ","), layers, offers.size());
    }

    std::vector<Capacity> capacities;
    capacities.reserve(offers.size());
    for (const Offer& offer : offers) {
      const auto shares_host = [&](const Offer& other) { return other.host == offer.host && other.free.host > 0; };
      const auto sharers = static_cast<size_t>(std::ranges::count_if(offers, shares_host));
      capacities.emplace_back(offer.capacity).memory +=
          offer.free.device + offer.free.host / std::max<size_t>(1, sharers);
    }
    if (auto counts = divide_layers(offers[0].costs, capacities)) return *std::move(counts);
    throw Error(ErrorCode::io,
                "the ranks' files do not give each a run of layers that follows the last: {}. The first layer counts "
                "only with the embedding, and the last only with the head, which may be the same tensor",
                list_layers(capacities));
  }

  /// "rank 0 has layers 0-3, 7; rank 1 has no whole layer"
  static std::string list_layers(std::span<const Capacity> ranks) {
    std::vector<std::string> lines;
    for (const auto& [memory, holds] : ranks) {
      std::vector<std::string> runs;
      for (auto end = holds.begin(), first = end; (first = std::find(end, holds.end(), 1)) != holds.end();) {
        end = std::find(first, holds.end(), 0);
        runs.push_back(fmt::format("{}-{}", first - holds.begin(), end - holds.begin() - 1));
      }
      lines.push_back(fmt::format("rank {} has {}{}", lines.size(), runs.empty() ? "no whole layer" : "layers ",
                                  fmt::join(runs, ", ")));
    }
    return fmt::to_string(fmt::join(lines, "; "));
  }

  /// The last round, which tells each rank that all have loaded. Turns `own` into a description of the whole model, and
  /// returns the least of the ranks' batch sizes.
  size_t describe(ModelInfo& own, ModelInfo whole, const std::vector<size_t>& counts) const {
    whole.ranks.clear();
    whole.weight_bytes = 0;
    size_t least_batch = SIZE_MAX;
    for (const Bytes& message : exchange([&](const Packer& out) {
           out.value(own.weight_bytes), out.field(own.plan.device), out.value(own.plan.batch);
         })) {
      Unpacker in(message);
      const size_t first = whole.ranks.empty() ? 0 : whole.ranks.back().end_layer;
      whole.ranks.push_back({first, first + counts[whole.ranks.size()], in.value<size_t>(), in.text()});
      whole.weight_bytes += whole.ranks.back().weight_bytes;
      least_batch = std::min(least_batch, in.value<size_t>());
    }
    whole.plan = std::move(own.plan);
    whole.repacked = own.repacked;
    whole.pinning = own.pinning;
    whole.table_bytes = own.table_bytes;
    own = std::move(whole);
    return least_batch;
  }

  void connect(ModelData& model, size_t least_batch) const {
    if (ring_->rank() == 0) {
      model.downstream = std::make_shared<Leader>(ring_, model.info.layers.size(),
                                                  wishes_->chunk != 0 ? wishes_->chunk : ceil_div(least_batch, 4));
      return;
    }
    model.upstream = ring_;
    model.step_threads = options_.threads;
    if (!model.info.repacked && !options_.repack) {
      note(options_.log, LogLevel::warning,
           "rank {}'s weights do not fit in memory, so some are read from the file, slowly", ring_->rank());
    }
  }

  std::shared_ptr<Ring> ring_;
  std::filesystem::path path_;
  LoadOptions options_;
  const mpi::Options* wishes_;
};

}  // namespace tfx::detail
