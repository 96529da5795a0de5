#include <cli/cli.hpp>

#include "gpt2.hpp"

int main(int argc, char** argv) { return cli::main<Gpt2>(argc, argv); }
