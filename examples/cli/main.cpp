#include "cli/cli.hpp"

int main(int argc, char** argv) {
  return cli::main(argc, argv, {tfx::load<>, tfx::inspect<>, tfx::convert<>, tfx::require_family<>});
}
