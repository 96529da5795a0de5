function(tfx_add_example name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE .)
  tfx_add_warnings(${name})
endfunction()

# The commands, as a library, so that a program with families of its own can offer them too.
add_library(tfx_cli STATIC cli/arguments.cpp)
tfx_add_unified_sources(tfx_cli commands
  cli/bench.cpp cli/chat.cpp cli/chat_file.cpp cli/convert.cpp cli/encoders.cpp cli/generate.cpp cli/http.cpp cli/hub.cpp
  cli/inspect.cpp cli/message_reader.cpp cli/models.cpp cli/outputs.cpp cli/perplexity.cpp cli/setup.cpp cli/speak.cpp)
tfx_add_unified_sources(tfx_cli server
  cli/retrieval.cpp cli/server/answer.cpp cli/server/anthropic.cpp cli/server/generations.cpp cli/server/requests.cpp
  cli/server/responses.cpp cli/server/retrieval.cpp cli/server/serve.cpp cli/transcribe.cpp)
# The server's page goes into the program.
file(READ cli/server/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/server/page.html)
file(CONFIGURE OUTPUT generated/cli/server/page.hpp @ONLY CONTENT [[
#pragma once

#include <string_view>

namespace cli {
inline constexpr std::string_view page = R"html(@page@)html";
}
]])
target_include_directories(tfx_cli SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_options(tfx_cli PRIVATE $<$<CONFIG:Release>:-O1>)  # Their time goes into the library.
target_include_directories(tfx_cli PUBLIC .)
target_link_libraries(tfx_cli PUBLIC tfx::compiled
                      PRIVATE CLI11::CLI11 CURL::libcurl OpenSSL::Crypto httplib::httplib nlohmann_json::nlohmann_json)
target_link_libraries(tfx_cli PRIVATE tfx::libedit tfx_media_files)
tfx_add_warnings(tfx_cli)

# A part of the command that is built apart, so that the flags of `libraries` reach no other file.
function(tfx_add_cli_part name libraries)
  add_library(tfx_cli_${name} STATIC cli/${name}.cpp)
  target_include_directories(tfx_cli_${name} PRIVATE .)
  target_link_libraries(tfx_cli_${name} PRIVATE tfx::compiled $<TARGET_NAME_IF_EXISTS:${libraries}>)
  tfx_add_warnings(tfx_cli_${name})
  target_link_libraries(tfx_cli PRIVATE tfx_cli_${name})
endfunction()
tfx_add_cli_part(devices tfx::cuda)
tfx_add_cli_part(ranks tfx::mpi)
target_link_libraries(tfx_cli_devices PRIVATE tfx_media_files)

tfx_add_example(tfx_command cli/main.cpp)
target_link_libraries(tfx_command PRIVATE tfx_cli)
set_target_properties(tfx_command PROPERTIES OUTPUT_NAME tfx)

tfx_add_example(tfx-gpt2 gpt2/main.cpp)
target_link_libraries(tfx-gpt2 PRIVATE tfx_cli)

tfx_add_example(tfx-custom-mixer custom/conformance.cpp)
target_link_libraries(tfx-custom-mixer PRIVATE tfx::compiled)

tfx_add_example(tfx-own-kernels own_kernels/conformance.cpp)
target_link_libraries(tfx-own-kernels PRIVATE tfx_own_kernels)

if(TFX_BUILD_BENCHMARKS)
  tfx_add_example(tfx-bench-own-kernels own_kernels/benchmark.cpp)
  target_link_libraries(tfx-bench-own-kernels PRIVATE tfx_own_kernels benchmark::benchmark)

  tfx_add_example(tfx-custom-benchmark custom/benchmark.cpp)
  target_link_libraries(tfx-custom-benchmark PRIVATE tfx::compiled benchmark::benchmark)
endif()

if(TFX_CUDA)
  tfx_add_example(tfx-gpu gpu/main.cpp)
  target_link_libraries(tfx-gpu PRIVATE tfx::cuda)
endif()

if(TFX_MPI)
  tfx_add_example(tfx-pipeline pipeline/main.cpp)
  target_link_libraries(tfx-pipeline PRIVATE tfx::mpi)
endif()

tfx_add_example(tfx-minimal minimal/main.cpp minimal/answer.cpp)
target_link_libraries(tfx-minimal PRIVATE tfx::compiled)

tfx_add_example(tfx-assistant assistant/main.cpp)
target_link_libraries(tfx-assistant PRIVATE tfx::compiled)

tfx_add_example(tfx-search search/main.cpp)
target_link_libraries(tfx-search PRIVATE tfx::compiled)

if(TFX_INSTALL)
  tfx_install_program(tfx_command)
  tfx_install_completions(tfx_command)
endif()

set(TFX_DEMO_MODEL hf:HuggingFaceTB/SmolLM2-135M-Instruct CACHE STRING "The model that the demo runs")
add_custom_target(demo
  COMMAND tfx_command run -m ${TFX_DEMO_MODEL} --quant Q8_0 --temp 0 -n 200 -p "Why is the sky blue?"
  USES_TERMINAL VERBATIM)
