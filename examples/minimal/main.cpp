#include <tfx/chat.hpp>

void answer(const tfx::Model& model, const char* question);

int main(int argc, char** argv) {
  if (argc == 3) answer(tfx::load(argv[1]), argv[2]);  // MODEL QUESTION
}
