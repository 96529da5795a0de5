function(tfx_add_example name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE .)
  tfx_add_warnings(${name})
endfunction()

# A library that reads one kind of file. Where the system has the `LIBRARIES` and their `HEADERS`, it defines `macro`;
# elsewhere it refuses every file.
function(tfx_add_file_reader name macro)
  cmake_parse_arguments(needed "" "" "HEADERS;LIBRARIES" ${ARGN})
  add_library(tfx_${name} STATIC cli/${name}.cpp)
  target_include_directories(tfx_${name} PUBLIC .)
  target_link_libraries(tfx_${name} PUBLIC tfx::compiled)
  tfx_add_warnings(tfx_${name})
  foreach(header library IN ZIP_LISTS needed_HEADERS needed_LIBRARIES)
    find_path(TFX_${library}_INCLUDE_DIR ${header})
    find_library(TFX_${library}_LIBRARY ${library})
    if(NOT TFX_${library}_INCLUDE_DIR OR NOT TFX_${library}_LIBRARY)
      message(STATUS "Without lib${library}, tfx_${name} reads nothing")
      return()
    endif()
    target_include_directories(tfx_${name} SYSTEM PRIVATE ${TFX_${library}_INCLUDE_DIR})
    target_link_libraries(tfx_${name} PRIVATE ${TFX_${library}_LIBRARY})
  endforeach()
  target_compile_definitions(tfx_${name} PUBLIC ${macro})
endfunction()

tfx_add_file_reader(image_file TFX_HAVE_IMAGE_LIBRARIES HEADERS png.h turbojpeg.h LIBRARIES png turbojpeg)
tfx_add_file_reader(sound_file TFX_HAVE_SNDFILE HEADERS sndfile.h LIBRARIES sndfile)

# The commands, as a library, so that a program with families of its own can offer them too.
add_library(tfx_cli STATIC
  cli/arguments.cpp cli/bench.cpp cli/convert.cpp cli/devices.cpp cli/files.cpp cli/generate.cpp cli/http.cpp
  cli/hub.cpp cli/inspect.cpp cli/perplexity.cpp cli/encoders.cpp cli/setup.cpp cli/speak.cpp
  cli/server/answer.cpp cli/server/requests.cpp cli/server/serve.cpp)
target_compile_options(tfx_cli PRIVATE $<$<CONFIG:Release>:-O1>)  # Their time goes into the library.
target_include_directories(tfx_cli PUBLIC .)
target_link_libraries(tfx_cli PUBLIC tfx::compiled
                      PRIVATE CLI11::CLI11 CURL::libcurl httplib::httplib nlohmann_json::nlohmann_json)
target_link_libraries(tfx_cli PRIVATE tfx_image_file tfx_sound_file $<TARGET_NAME_IF_EXISTS:tfx::cuda>)
tfx_add_warnings(tfx_cli)

# Apart, so that MPI's flags reach no other file of the command.
add_library(tfx_cli_ranks STATIC cli/ranks.cpp)
target_include_directories(tfx_cli_ranks PRIVATE .)
target_link_libraries(tfx_cli_ranks PRIVATE tfx::compiled $<TARGET_NAME_IF_EXISTS:tfx::mpi>)
tfx_add_warnings(tfx_cli_ranks)
target_link_libraries(tfx_cli PRIVATE tfx_cli_ranks)

tfx_add_example(tfx_command cli/main.cpp)
target_link_libraries(tfx_command PRIVATE tfx_cli)
set_target_properties(tfx_command PROPERTIES OUTPUT_NAME tfx)

tfx_add_example(tfx-gpt2 gpt2/main.cpp)
target_link_libraries(tfx-gpt2 PRIVATE tfx_cli)

tfx_add_example(tfx-custom-mixer custom/conformance.cpp)
target_link_libraries(tfx-custom-mixer PRIVATE tfx::compiled)

if(TFX_BUILD_BENCHMARKS)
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

# It is not in the archive, because it loads this machine's shared libraries.
if(TFX_INSTALL)
  set_target_properties(tfx_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tfx_command COMPONENT command EXCLUDE_FROM_ALL)
endif()

set(TFX_DEMO_MODEL hf:HuggingFaceTB/SmolLM2-135M-Instruct CACHE STRING "The model that the demo runs")
add_custom_target(demo
  COMMAND tfx_command run -m ${TFX_DEMO_MODEL} --quant Q8_0 --temp 0 -n 200 -p "Why is the sky blue?"
  USES_TERMINAL VERBATIM)
