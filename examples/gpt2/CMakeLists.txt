# Copy this folder to start a family of your own. It builds against an installed tfx:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build

cmake_minimum_required(VERSION 3.25)
set(CMAKE_BUILD_TYPE Release CACHE STRING "A policy's own loops are slow without optimisation")
project(tfx-gpt2 LANGUAGES CXX)

if(NOT TARGET tfx::cli)
  find_package(tfx 0.1 CONFIG REQUIRED COMPONENTS cli)
endif()

add_executable(tfx-gpt2 main.cpp)
target_link_libraries(tfx-gpt2 PRIVATE tfx::cli)
