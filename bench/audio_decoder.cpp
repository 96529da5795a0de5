// Times an audio decoder as speech uses it, one frame at a time.
//
//   tfx-bench-audio-decoder DECODER [CODES SAMPLES]
//
// CODES is a file of int32, 8 to a frame, and SAMPLES gets their sound as float32. Without them the codes are
// arbitrary.

#include <chrono>
#include <fstream>
#include <tfx/modality/audio_decoder.hpp>

namespace {

std::vector<tfx::AudioFrame> arbitrary_frames() {
  std::vector<tfx::AudioFrame> frames(250);  // 20 s, so that attention's window is full for half the time
  for (size_t i = 0; tfx::AudioFrame& frame : frames) {
    for (tfx::Token& code : frame.codes) code = static_cast<tfx::Token>(i++ * 997 % tfx::AudioFrame::codebook_size);
  }
  return frames;
}

std::vector<tfx::AudioFrame> read_frames(const char* path) {
  std::vector<tfx::AudioFrame> frames(std::filesystem::file_size(path) / sizeof(tfx::AudioFrame));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(frames.data()), std::ssize(std::as_bytes(std::span(frames))));
  return frames;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 4) throw std::invalid_argument("the arguments are DECODER [CODES SAMPLES]");
  const tfx::AudioDecoder decoder(argv[1]);
  const std::vector<tfx::AudioFrame> frames = argc == 4 ? read_frames(argv[2]) : arbitrary_frames();
  std::vector<float> samples;
  for (int round = 0; round < 3; ++round) {
    samples.clear();
    const auto start = std::chrono::steady_clock::now();
    tfx::AudioDecoder::Stream stream = decoder.stream();
    for (const tfx::AudioFrame& frame : frames)
      std::ranges::copy(stream.push({&frame, 1}), std::back_inserter(samples));
    std::ranges::copy(stream.finish(), std::back_inserter(samples));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const double seconds = static_cast<double>(samples.size()) / tfx::AudioFrame::sample_rate;
    fmt::print("{:.1f} s of sound in {:.2f} s: {:.1f} times real time\n", seconds, taken.count(),
               seconds / taken.count());
  }
  if (argc == 4) {
    std::ofstream(argv[3], std::ios::binary)
        .write(reinterpret_cast<const char*>(samples.data()), std::ssize(std::as_bytes(std::span(samples))));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
