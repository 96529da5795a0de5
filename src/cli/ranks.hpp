#pragma once

#include <tfx/tfx.hpp>

namespace cli {

struct RankArguments {
  bool enabled = false;
  std::vector<size_t> layers;
  size_t chunk = 0, memory = 0;
  double timeout = 60;  // seconds
};

/// This process as one of those that `mpirun` starts. Until `start` it is alone, and leads.
class Ranks {
 public:
  Ranks() = default;
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  /// Waits for the others, so whatever has to be said must be said before.
  ~Ranks();

  void start(const RankArguments& arguments);

  /// Rank 0 carries out the command, and speaks for all.
  bool leads() const { return rank_ == 0; }

  /// Calls `prepare`, and returns the pipeline to load with. If any rank fails before or in it, this throws on all.
  tfx::Pipeline join(const std::function<void()>& prepare);
  /// Takes the place of `join` in a split by rows. `prepare` returns this rank's device. Rank 0 gets the others', and
  /// they return once it is done.
  std::vector<tfx::Device> share_devices(const std::function<tfx::Device()>& prepare);
  /// For the ranks of a pipeline that do not lead.
  void follow(const tfx::Model& model) const;

  /// What `join` throws on the other ranks when rank 0 has ended without loading a model.
  struct Dismissed {};

 private:
  void prepare_all(const std::function<void()>& prepare);

  std::optional<RankArguments> arguments_;
  int rank_ = 0;
  bool joined_ = false;
};

}  // namespace cli
