#pragma once

// Everything needed to load and run a model, and to compose one. Some features have headers of their own, so that
// header-only programs pay for them only if they use them: text/grammar.hpp, and runtime/scheduler.hpp, lora.hpp,
// convert.hpp, compare.hpp, survey.hpp and trace.hpp. A program that only loads and chats compiles faster with
// <tfx/chat.hpp>.

#include "tfx/backend/kernel.hpp"
#include "tfx/backend/modifier.hpp"
#include "tfx/chat.hpp"
#include "tfx/core/machine.hpp"
#include "tfx/io/atomic_file.hpp"
#include "tfx/io/open.hpp"
#include "tfx/io/text_file.hpp"
#include "tfx/runtime/ceilings.hpp"
#include "tfx/runtime/embedder.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/load.hpp"
#include "tfx/runtime/model_kind.hpp"
#include "tfx/runtime/reranker.hpp"
#include "tfx/text/call_notations.hpp"
#include "tfx/text/standard_reply_parser.hpp"
