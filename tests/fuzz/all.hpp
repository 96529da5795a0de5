#pragma once

#include "fuzz/mutate.hpp"
#include "fuzz/seeds.hpp"

namespace test::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  Seeds (*seeds)();
  void (*mutate)(std::string& input, Random& random);
};

inline constexpr std::array<Target, 6> targets{{{"gguf", run_gguf, gguf_seeds, change_key},
                                                {"folder", run_folder, folder_seeds, change_written_number},
                                                {"tokenizer", run_tokenizer, tokenizer_seeds, change_written_number},
                                                {"template", run_template, template_seeds, change_written_number},
                                                {"grammar", run_grammar, grammar_seeds, change_written_number},
                                                {"session", run_session, session_seeds, change_word}}};

}  // namespace test::fuzz
