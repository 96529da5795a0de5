#include "cli/cli.hpp"
#include "gpt2/gpt2.hpp"

int main(int argc, char** argv) {
  return cli::main(argc, argv, {tfx::load<Gpt2>, tfx::inspect<Gpt2>, tfx::convert<Gpt2>, tfx::require_family<Gpt2>});
}
