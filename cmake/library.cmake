# tfx::tfx is the headers alone. tfx::compiled builds their `-inl.hpp` definitions once, as a static library.

# Warnings for tfx's own targets. They never reach a user's.
function(tfx_add_warnings target)
  set(flags -Wall -Wextra -Wconversion)
  set(nvcc_flags -Xcompiler=-Wall,-Wextra,-Wconversion)
  if(TFX_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror)
    list(APPEND nvcc_flags -Werror=all-warnings -Xcompiler=-Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
endfunction()

# Adds sources to a target as one translation unit, so that the headers are compiled and linted once for them all.
# Clang's analyser looks into included sources only if the unit has this name.
function(tfx_add_unified_sources target unit)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"${CMAKE_CURRENT_SOURCE_DIR}/\\0\"  // NOLINT(bugprone-suspicious-include)\n")
  list(JOIN ARGN "" content)
  file(CONFIGURE OUTPUT UnifiedSource-${unit}.cpp CONTENT "${content}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource-${unit}.cpp)
endfunction()

# Dependencies may be targets that cannot be exported, so an installed package links its own.
add_library(tfx_headers INTERFACE)
set_target_properties(tfx_headers PROPERTIES EXPORT_NAME headers)
target_include_directories(tfx_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tfx_headers INTERFACE cxx_std_20)
target_link_libraries(tfx_headers INTERFACE "$<BUILD_INTERFACE:Boost::mp11;fmt::fmt;hwy::hwy>" Threads::Threads)
if(TFX_FAMILIES)
  list(JOIN TFX_FAMILIES "," families)
  target_compile_definitions(tfx_headers INTERFACE "TFX_FAMILIES=${families}")
endif()

add_library(tfx_header_only INTERFACE)
add_library(tfx::tfx ALIAS tfx_header_only)
set_target_properties(tfx_header_only PROPERTIES EXPORT_NAME tfx)
target_link_libraries(tfx_header_only INTERFACE tfx_headers
                      "$<BUILD_INTERFACE:PCRE2::8BIT;nlohmann_json::nlohmann_json;utf8proc::utf8proc>")

# One translation unit per folder, one for the kernels, one for all that sees every family, and one for the workbench.
file(GLOB_RECURSE definitions CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/*-inl.hpp)
set(units kernels)
foreach(header IN LISTS definitions)
  string(REGEX REPLACE "^tfx/([a-z]+)/.*" "\\1" unit ${header})
  if(header MATCHES "kernels-inl")
    set(unit kernels)
  elseif(header MATCHES "builtin-inl")
    set(unit builtin)
  elseif(header MATCHES "/(calibration|workbench)/")
    set(unit workbench)
  endif()
  list(APPEND units ${unit})
  string(APPEND ${unit}_source "#include <${header}>\n")
endforeach()
list(REMOVE_DUPLICATES units)

add_library(tfx_compiled STATIC EXCLUDE_FROM_ALL)
add_library(tfx::compiled ALIAS tfx_compiled)
foreach(unit IN LISTS units)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/compiled/${unit}.cpp CONTENT "${${unit}_source}")
  target_sources(tfx_compiled PRIVATE ${PROJECT_BINARY_DIR}/compiled/${unit}.cpp)
endforeach()
set_target_properties(tfx_compiled PROPERTIES OUTPUT_NAME tfx EXPORT_NAME compiled POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(tfx_compiled PUBLIC TFX_COMPILED)
target_link_libraries(tfx_compiled PUBLIC tfx_headers PRIVATE tfx_header_only)
tfx_add_warnings(tfx_compiled)
# Unoptimised kernels are a hundred times slower, which would make a host's debug build useless.
set(kernel_options -O2)
if(CMAKE_BUILD_TYPE STREQUAL "Sanitized")
  # These checks keep every vector in memory, and then GCC takes a quarter of an hour. The fuzz preset has them on.
  list(APPEND kernel_options -fno-sanitize=null,alignment,object-size,vptr,pointer-overflow
                             -fno-sanitize-address-use-after-scope)
endif()
set_source_files_properties(${PROJECT_BINARY_DIR}/compiled/kernels.cpp PROPERTIES COMPILE_OPTIONS "${kernel_options}")

if(TARGET benchmark::benchmark)
  add_library(tfx_benchmark INTERFACE)
  add_library(tfx::benchmark ALIAS tfx_benchmark)
  target_link_libraries(tfx_benchmark INTERFACE tfx_compiled benchmark::benchmark)
endif()
