#include <tfx/chat.hpp>

void answer(const tfx::Model& model, const char* question) {
  tfx::Chat chat{model};
  for (std::string_view piece : chat.reply(question)) fmt::print("{}", piece);
}
