#include <cli/cli.hpp>

#include "neo.hpp"

int main(int argc, char** argv) { return cli::main<Neo>(argc, argv); }
