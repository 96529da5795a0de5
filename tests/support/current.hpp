#pragma once

// The cases of data/current. Copying a case there, with a line in bounds.json, is all that it takes to test it.

#include <nlohmann/json.hpp>

#include "support/common.hpp"

namespace test {

/// One stored form of a case: `NAME.gguf`, the folder `NAME` or the folder `hf/NAME`.
struct CurrentCase {
  fs::path path;
  std::string stem;  ///< of the tokens and logits
  double bound;

  /// Feeds the tokens whole, in odd chunks and, with `singly`, one by one.
  void check(const tfx::Model& model, bool singly = true) const {
    const Reference reference(stem);
    for (const size_t chunk : {512U, 7U, 1U}) {
      if (chunk == 1 && !singly) continue;
      CAPTURE(path, chunk);
      CHECK(reference.error(model, chunk) < bound);
    }
  }
};

inline std::vector<CurrentCase> current_cases() {
  const fs::path folder = data_path("current");
  const auto bounds = nlohmann::json::parse(read_file(folder / "bounds.json"));
  std::vector<CurrentCase> cases;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() != ".logits") continue;
    const std::string name = file.stem();
    const size_t before = cases.size();
    CAPTURE(name);
    for (const fs::path& path : {folder / (name + ".gguf"), folder / name, folder / "hf" / name}) {
      if (fs::exists(path)) cases.push_back({path, "current/" + name, bounds.at(name).get<double>()});
    }
    REQUIRE(cases.size() > before);
  }
  REQUIRE(cases.size() >= std::max<size_t>(bounds.size(), 1));
  return cases;
}

}  // namespace test
