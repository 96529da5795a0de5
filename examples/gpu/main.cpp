// Answers a question, with the routed experts on the CPU and all else on the GPU.

#include <tfx/backend/cuda/cuda.hpp>
#include <tfx/tfx.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) return fmt::print(stderr, "usage: tfx-gpu MODEL QUESTION\n"), 2;
  const tfx::Placement placement{.device = tfx::cuda::open(), .cpu_moe = true};
  const tfx::Model model = tfx::load(argv[1], {.placement = placement});
  tfx::Chat chat{model};
  for (const std::string_view piece : chat.reply(argv[2])) fmt::print("{}", piece);
} catch (const tfx::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
