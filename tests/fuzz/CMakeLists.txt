# The library reports its coverage, all but the kernels: their paths depend on sizes alone, and tracing them is slow.
# They are compiled for this machine's best SIMD target only.
target_compile_options(tfx_compiled PRIVATE -fsanitize=fuzzer-no-link)
set_source_files_properties(${PROJECT_BINARY_DIR}/compiled/kernels.cpp TARGET_DIRECTORY tfx_compiled PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=fuzzer-no-link;-march=native;-DHWY_COMPILE_ONLY_STATIC")

add_executable(tfx-fuzz main.cpp)
target_include_directories(tfx-fuzz PRIVATE ..)
target_link_libraries(tfx-fuzz PRIVATE tfx::compiled nlohmann_json::nlohmann_json)
target_compile_definitions(tfx-fuzz PRIVATE ${tfx_fixtures})
target_compile_options(tfx-fuzz PRIVATE -fsanitize=fuzzer-no-link)  # The encoders are compiled here.
target_link_options(tfx-fuzz PRIVATE -fsanitize=fuzzer)
tfx_add_warnings(tfx-fuzz)
