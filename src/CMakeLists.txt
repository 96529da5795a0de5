# tfx::cli is the command line as a library, so that a program with families of its own can offer it too.

# A part that is built apart, so that the flags of its libraries reach no other file.
function(tfx_add_cli_part name)
  add_library(tfx_cli_${name} STATIC EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(tfx_cli_${name} PROPERTIES EXPORT_NAME cli_${name})
  target_include_directories(tfx_cli_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
  target_link_libraries(tfx_cli_${name} PUBLIC tfx::compiled)
  tfx_add_warnings(tfx_cli_${name})
endfunction()

# The tests read images and sounds with this part too.
tfx_add_cli_part(files cli/files.cpp cli/image_file.cpp cli/sound_file.cpp)
target_link_libraries(tfx_cli_files PRIVATE $<BUILD_INTERFACE:tfx::media_libraries>)
if(NOT TFX_BUILD_CLI)
  return()
endif()
tfx_add_cli_part(devices cli/devices.cpp)
tfx_add_cli_part(ranks cli/ranks.cpp)
target_link_libraries(tfx_cli_devices PRIVATE tfx_cli_files)
if(TFX_CUDA)
  target_link_libraries(tfx_cli_devices PRIVATE tfx::cuda)
endif()
if(TFX_MPI)
  target_link_libraries(tfx_cli_ranks PRIVATE tfx::mpi)
endif()

add_library(tfx_cli STATIC cli/arguments.cpp)
add_library(tfx::cli ALIAS tfx_cli)
set_target_properties(tfx_cli PROPERTIES EXPORT_NAME cli)
tfx_add_unified_sources(tfx_cli commands
  cli/bench.cpp cli/chat.cpp cli/chat_file.cpp cli/compare.cpp cli/convert.cpp cli/encoders.cpp cli/generate.cpp
  cli/http.cpp cli/hub.cpp cli/inspect.cpp cli/message_reader.cpp cli/models.cpp cli/outputs.cpp cli/perplexity.cpp
  cli/setup.cpp cli/speak.cpp cli/survey.cpp)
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
target_include_directories(tfx_cli PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(tfx_cli PUBLIC tfx::compiled
                      PRIVATE tfx_cli_devices tfx_cli_ranks tfx_cli_files
                              "$<BUILD_INTERFACE:CURL::libcurl;OpenSSL::Crypto;tfx::libedit>"
                              "$<BUILD_INTERFACE:CLI11::CLI11;httplib::httplib;nlohmann_json::nlohmann_json>")
tfx_add_warnings(tfx_cli)

add_executable(tfx_command cli/main.cpp)
target_link_libraries(tfx_command PRIVATE tfx::cli)
set_target_properties(tfx_command PROPERTIES OUTPUT_NAME tfx)
tfx_add_warnings(tfx_command)

foreach(name record report)
  configure_file(scripts/${name}.py ${PROJECT_BINARY_DIR}/bin/tfx-${name} COPYONLY)
endforeach()

if(TFX_INSTALL)
  tfx_install_cli()
endif()
