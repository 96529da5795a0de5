#pragma once

// Shell completion. The scripts only ask the program, so they never fall behind its flags.

#include <CLI/CLI.hpp>

#include "cli/files.hpp"
#include "cli/hub.hpp"

namespace cli {

/// Returns what may replace the last of the words. With nothing, the shell offers files.
inline std::vector<std::string> completions_of(const CLI::App& app, const std::vector<std::string>& words) {
  const CLI::App* command = &app;
  for (const std::string& word : std::span(words).first(words.size() - 1)) {
    for (const CLI::App* inner : command->get_subcommands({})) {
      if (!inner->get_name().empty() && inner->check_name(word)) command = inner;
    }
  }
  const std::string& start = words.back();
  const CLI::Option* taker = words.size() > 1 ? command->get_option_no_throw(words[words.size() - 2]) : nullptr;
  std::vector<std::string> all;
  if (start.starts_with("hf:") || command->get_name() == "remove") {
    all = downloaded_models();
  } else if (taker != nullptr && taker->get_items_expected_min() > 0) {
    // CLI11 describes a set of values as TEXT:{a,b}.
    const std::string type = taker->get_type_name();
    const size_t open = type.find('{');
    if (open != std::string::npos) all = CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), ',');
  } else {
    std::vector groups{command};
    for (const CLI::App* inner : command->get_subcommands({})) {
      inner->get_name().empty() ? groups.push_back(inner) : all.push_back(inner->get_name());
    }
    for (const CLI::App* group : all.empty() || start.starts_with('-') ? groups : decltype(groups){}) {
      for (const CLI::Option* option : group->get_options()) {
        for (const std::string& name : option->get_lnames()) all.push_back("--" + name);
      }
    }
  }
  std::erase_if(all, [&](const std::string& word) { return !word.starts_with(start); });
  return all;
}

inline std::string completion_script(std::string_view shell, std::string_view program) {
  // bash parts words at colons, and replaces only what follows the last.
  constexpr std::string_view bash = R"(_{0}() {{
  local words line=${{COMP_LINE:0:COMP_POINT}}
  read -ra words <<<"$line"
  [[ $line == *' ' ]] && words+=('')
  mapfile -t COMPREPLY < <("${{words[0]}}" completions --for -- "${{words[@]:1}}" 2>/dev/null)
  [[ ${{words[-1]}} == *:* ]] && COMPREPLY=("${{COMPREPLY[@]#"${{words[-1]%:*}}":}}")
  return 0
}}
complete -o default -F _{0} {0}
)";
  constexpr std::string_view zsh = R"zsh(#compdef {0}
local -a found=(${{(f)"$($words[1] completions --for -- "${{(@)words[2,CURRENT]}}" 2>/dev/null)"}})
if (( $#found )); then compadd -a found; else _files; fi
)zsh";
  constexpr std::string_view fish =
      "complete -c {0} -a '({0} completions --for -- (commandline -opc)[2..] (commandline -ct) 2>/dev/null)'\n";
  return fmt::format(fmt::runtime(shell == "bash" ? bash : shell == "zsh" ? zsh : fish), program);
}

inline void add_completions(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("completions", "Print a completion script for bash, zsh or fish");
  const CLI::Option* is_query = command.add_flag("--for", "Print what may replace the last word instead");
  const CLI::Option* given = command.add_option("shell")->expected(1, -1)->allow_extra_args()->take_all()->required();
  command.callback([&app, is_query, given] {
    const std::vector<std::string>& words = given->results();
    if (is_query->count() > 0) {
      for (const std::string& word : completions_of(app, words)) emit(word + '\n');
    } else if (words.size() == 1 && (words[0] == "bash" || words[0] == "zsh" || words[0] == "fish")) {
      emit(completion_script(words[0], app.get_name()));
    } else {
      throw CLI::ValidationError("shell", "must be bash, zsh or fish");
    }
  });
}

}  // namespace cli
