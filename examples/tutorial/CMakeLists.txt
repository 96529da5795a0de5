cmake_minimum_required(VERSION 3.25)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Kernels are slow without optimisation")
project(neo LANGUAGES CXX)

if(NOT TARGET tfx::cli)
  find_package(tfx 0.1 CONFIG REQUIRED COMPONENTS cli benchmark)
endif()

add_executable(tfx-neo main.cpp)
target_link_libraries(tfx-neo PRIVATE tfx::cli)

add_library(gelu_kernel OBJECT gelu_kernel.cpp)
target_include_directories(gelu_kernel PRIVATE .)  # The file includes itself by name.
target_link_libraries(gelu_kernel PUBLIC tfx::compiled)

add_executable(tfx-fast-neo fast_main.cpp)
target_link_libraries(tfx-fast-neo PRIVATE tfx::cli gelu_kernel)

add_executable(neo-benchmark benchmark.cpp)
target_link_libraries(neo-benchmark PRIVATE tfx::benchmark gelu_kernel)
