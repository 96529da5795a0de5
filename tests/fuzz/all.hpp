#pragma once

#include "fuzz/companions.hpp"
#include "fuzz/mutate.hpp"
#include "fuzz/seeds.hpp"

namespace test::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  Seeds (*seeds)();
  void (*mutate)(std::string& input, Random& random);
};

inline constexpr std::array<Target, 10> targets{{{"gguf", run_gguf, gguf_seeds, change_key},
                                                 {"folder", run_folder, folder_seeds, change_written_number},
                                                 {"tokenizer", run_tokenizer, tokenizer_seeds, change_written_number},
                                                 {"template", run_template, template_seeds, change_written_number},
                                                 {"grammar", run_grammar, grammar_seeds, change_written_number},
                                                 {"reply", run_reply, reply_seeds, change_written_number},
                                                 {"session", run_session, session_seeds, change_word},
                                                 {"encoder", run_encoder, encoder_seeds, change_layout},
                                                 {"voice", run_voice, voice_seeds, change_layout},
                                                 {"adapter", run_adapter, adapter_seeds, change_layout}}};

}  // namespace test::fuzz
