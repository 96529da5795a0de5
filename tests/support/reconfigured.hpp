#pragma once

#include <nlohmann/json.hpp>

#include "support/files.hpp"

namespace test {

/// A copy of a folder whose `config.json` can be changed again and again.
class Reconfigured {
 public:
  explicit Reconfigured(const std::string& model) {
    fs::copy(data_path(model), folder_.path());
    original_ = nlohmann::json::parse(read_file(folder_ / "config.json"));
  }

  /// The text "(absent)" removes a key.
  const fs::path& with(const nlohmann::json& change) const {
    nlohmann::json config = original_;
    for (const auto& [name, value] : change.items())
      value == "(absent)" ? void(config.erase(name)) : void(config[name] = value);
    write_file(folder_ / "config.json", config.dump());
    return folder_.path();
  }

 private:
  TemporaryFolder folder_;
  nlohmann::json original_;
};

}  // namespace test
