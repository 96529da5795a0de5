# One folder for each release: what its users stored, and a program that keeps to what its docs showed.

if(NOT TARGET benchmark::benchmark)
  find_package(benchmark 1.7 CONFIG QUIET)
endif()
if(NOT TARGET benchmark::benchmark)
  message(STATUS "Without Google Benchmark, the compatibility test is not built")
  return()
endif()

add_executable(tfx-compatibility EXCLUDE_FROM_ALL)
tfx_add_unified_sources(tfx-compatibility 0.1 0.1/main.cpp 0.1/media.cpp 0.1/running.cpp 0.1/text.cpp 0.1/extending.cpp)
target_link_libraries(tfx-compatibility PRIVATE
  tfx::compiled benchmark::benchmark $<TARGET_NAME_IF_EXISTS:tfx::cuda> $<TARGET_NAME_IF_EXISTS:tfx::mpi>)
target_compile_options(tfx-compatibility PRIVATE -O0)
tfx_add_warnings(tfx-compatibility)
add_dependencies(tfx-all-tests tfx-compatibility)
add_test(NAME compatibility_0.1
  COMMAND tfx-compatibility ${PROJECT_SOURCE_DIR}/tests/data ${CMAKE_CURRENT_SOURCE_DIR}/0.1 ${PROJECT_BINARY_DIR}/audio
          ${CMAKE_CURRENT_BINARY_DIR})

if(Python3_FOUND AND TFX_BUILD_EXAMPLES)
  add_test(NAME compatibility_0.1_commands
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/0.1/commands.py $<TARGET_FILE:tfx_command>
            ${PROJECT_SOURCE_DIR}/tests/data)
endif()
