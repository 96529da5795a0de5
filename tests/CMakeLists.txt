# These models have tables of the published lengths, which are mostly zeros.
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/data/audio/models.tar.xz DESTINATION ${PROJECT_BINARY_DIR}/audio)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS data/audio/models.tar.xz)
set(tfx_fixtures TFX_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data" TFX_AUDIO_MODELS="${PROJECT_BINARY_DIR}/audio")

option(TFX_FUZZ "Build the libFuzzer targets; the preset fuzz has the flags that they need" OFF)
if(TFX_FUZZ)
  add_subdirectory(fuzz)
  return()
endif()

set(TFX_SHARED_DATA ${PROJECT_SOURCE_DIR}/../shared/reference CACHE PATH
    "Third-party vocabularies and templates. The tests that need them are skipped if they are not there.")

FetchContent_GetProperties(catch2)
list(APPEND CMAKE_MODULE_PATH ${Catch2_DIR} ${catch2_SOURCE_DIR}/extras)
include(Catch)
find_package(Python3 3.11 COMPONENTS Interpreter)

add_custom_target(tfx-all-tests)

# Counts a program's allocations and mappings, and fails them on request.
add_library(tfx_allocations OBJECT EXCLUDE_FROM_ALL support/allocations.cpp)
target_include_directories(tfx_allocations PUBLIC .)
target_compile_features(tfx_allocations PRIVATE cxx_std_20)
target_link_options(tfx_allocations INTERFACE LINKER:--wrap=mmap,--wrap=mremap,--wrap=munmap)
tfx_add_warnings(tfx_allocations)

# `ctest -L LABEL` runs one program's.
function(tfx_add_tests name label)
  add_executable(${name} EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(${name} PRIVATE tfx_allocations tfx::compiled tfx::tfx Catch2::Catch2WithMain)
  target_compile_definitions(${name} PRIVATE
    ${tfx_fixtures} TFX_SHARED_DATA="${TFX_SHARED_DATA}" TFX_SANITIZED=$<CONFIG:Sanitized>)
  # Their time goes into the library, so they may as well compile quickly.
  target_compile_options(${name} PRIVATE -O0)
  tfx_add_warnings(${name})
  add_dependencies(tfx-all-tests ${name})
  catch_discover_tests(${name} PROPERTIES SKIP_RETURN_CODE 4 LABELS ${label})
endfunction()

configure_file(.clang-tidy . COPYONLY)  # for the unified sources

tfx_add_tests(tfx-tests core)
# Scalar code takes longer to run than to optimise. Being linked first, this unit's inline functions serve the others.
tfx_add_unified_sources(tfx-tests scalar attention_test.cpp kernel_test.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource-scalar.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<NOT:$<CONFIG:Sanitized>>:-O1>)
tfx_add_unified_sources(tfx-tests models
  adapter_test.cpp composition_test.cpp convert_test.cpp gguf_test.cpp hugging_face_test.cpp layout_test.cpp
  dense_families_test.cpp hybrid_test.cpp model_file_test.cpp reference_test.cpp scales_test.cpp settings_test.cpp)
tfx_add_unified_sources(tfx-tests runtime
  control_test.cpp fast_mode_test.cpp format_test.cpp long_rope_test.cpp
  many_cores_test.cpp predictor_test.cpp runtime_test.cpp scheduler_test.cpp session_file_test.cpp sparse_test.cpp
  speculation_test.cpp thread_test.cpp topology_test.cpp)
tfx_add_unified_sources(tfx-tests text
  conversation_test.cpp grammar_test.cpp reply_format_test.cpp retrieval_test.cpp sampler_test.cpp template_test.cpp
  tokenizer_test.cpp tool_test.cpp)
tfx_add_unified_sources(tfx-tests workbench calibration_test.cpp compare_test.cpp survey_test.cpp)
tfx_add_unified_sources(tfx-tests robustness failure_test.cpp property_test.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # It compiles kernels for this machine's own vectors, so it shares no program with other tests.
  tfx_add_tests(tfx-dense-tests core dense_product_test.cpp)
  target_compile_options(tfx-dense-tests PRIVATE -march=native $<$<NOT:$<CONFIG:Sanitized>>:-O1>)
endif()
tfx_add_tests(tfx-vision-tests vision vision_test.cpp)
target_link_libraries(tfx-vision-tests PRIVATE tfx_cli_files)
tfx_add_tests(tfx-audio-tests audio)
tfx_add_unified_sources(tfx-audio-tests sounds audio_test.cpp whisper_test.cpp)
target_link_libraries(tfx-audio-tests PRIVATE tfx_cli_files)
tfx_add_tests(tfx-device-tests device)
tfx_add_unified_sources(tfx-device-tests devices device_test.cpp placement_test.cpp wide_step_test.cpp)
tfx_add_unified_sources(tfx-device-tests kernels own_kernel_test.cpp router_test.cpp several_devices_test.cpp
  shortlist_test.cpp)
if(TFX_CUDA)
  target_sources(tfx-device-tests PRIVATE cuda_test.cpp)
endif()
if(TFX_EMULATE_CUDA)
  target_sources(tfx-device-tests PRIVATE emulator/emulator_test.cu)
  tfx_emulate_sources(tfx-device-tests ${CMAKE_CURRENT_SOURCE_DIR}/emulator/emulator_test.cu)
endif()
target_link_libraries(tfx-device-tests PRIVATE tfx_own_kernels $<TARGET_NAME_IF_EXISTS:tfx::cuda>)

# All that a GPU's tests need.
add_custom_target(tfx-gpu-tests DEPENDS tfx-device-tests $<TARGET_NAME_IF_EXISTS:tfx_command>)

add_subdirectory(compatibility)

# Each wrong composition must fail with its own sentence.
file(STRINGS compile_errors/wrong.cpp cases REGEX "^#(el)?if CASE == ")
set(includes "$<TARGET_PROPERTY:tfx::compiled,INTERFACE_INCLUDE_DIRECTORIES>")
set(compile ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DHEADER=${CMAKE_CURRENT_BINARY_DIR}/precompiled.hpp)
set(script -P ${CMAKE_CURRENT_SOURCE_DIR}/compile_errors/check.cmake)
add_test(NAME "The headers precompile" COMMAND ${compile} "-DINCLUDES=${includes}" ${script})
set_tests_properties("The headers precompile" PROPERTIES FIXTURES_SETUP precompiled)
foreach(case IN LISTS cases)
  string(REGEX MATCH "== ([0-9]+) +// ([A-Za-z0-9]+): (.*)" _ "${case}")
  set(name "Wrong composition ${CMAKE_MATCH_1} gets its sentence")
  add_test(NAME ${name} COMMAND ${compile} "-DINCLUDES=${includes}" -DCASE=${CMAKE_MATCH_1} -DPOLICY=${CMAKE_MATCH_2}
                                "-DSENTENCE=${CMAKE_MATCH_3}" ${script})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED precompiled)
endforeach()

if(Python3_FOUND AND TFX_BUILD_EXAMPLES)
  foreach(name chat cli device_cli files hub serve docs headers outputs protocols retrieval text_files transcribe workbench)
    add_test(NAME ${name}_test COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py -v)
    set_tests_properties(${name}_test PROPERTIES
      ENVIRONMENT "TFX_BIN=$<TARGET_FILE_DIR:tfx_command>;TFX_SANITIZED=$<CONFIG:Sanitized>")
  endforeach()
else()
  message(STATUS "Without Python and the examples, the command line is not tested")
endif()

if(TFX_MPI AND Python3_FOUND AND TFX_BUILD_EXAMPLES)
  add_executable(tfx-mpi-tests EXCLUDE_FROM_ALL mpi_api_test.cpp)
  target_link_libraries(tfx-mpi-tests PRIVATE tfx_allocations tfx::mpi)
  target_compile_options(tfx-mpi-tests PRIVATE -O0)  # It runs for seconds, and would compile for many more.
  tfx_add_warnings(tfx-mpi-tests)
  add_dependencies(tfx-all-tests tfx-mpi-tests)
  add_dependencies(tfx-mpi-tests tfx_command tfx-gpt2 tfx-pipeline)
  add_test(NAME mpi_test COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mpi_test.py -v)
  set_tests_properties(mpi_test PROPERTIES
    ENVIRONMENT "TFX_BIN=$<TARGET_FILE_DIR:tfx_command>;TFX_MPIRUN=${MPIEXEC_EXECUTABLE}")
  add_test(NAME mpi_gpu_test COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mpi_gpu_test.py -v)
  set_tests_properties(mpi_gpu_test PROPERTIES
    ENVIRONMENT "TFX_BIN=$<TARGET_FILE_DIR:tfx_command>;TFX_MPIRUN=${MPIEXEC_EXECUTABLE}")
endif()
