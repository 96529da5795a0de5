#include <cli/cli.hpp>

#include "neo.hpp"
#include "own_mlp.hpp"

using FastNeo = tfx::Replace<Neo, tfx::Mlp<PlainGelu>, OwnMlp>;

int main(int argc, char** argv) { return cli::main<FastNeo>(argc, argv); }
