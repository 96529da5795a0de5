function(tfx_add_example name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE .)
  tfx_add_warnings(${name})
endfunction()

# These two are projects of their own, which also build against an installed tfx.
add_subdirectory(gpt2)
tfx_add_warnings(tfx-gpt2)
if(TFX_BUILD_BENCHMARKS)
  add_subdirectory(tutorial)
  foreach(target gelu_kernel tfx-neo tfx-fast-neo neo-benchmark)
    tfx_add_warnings(${target})
  endforeach()
endif()

tfx_add_example(tfx-custom-mixer custom/conformance.cpp)
target_link_libraries(tfx-custom-mixer PRIVATE tfx::compiled)

tfx_add_example(tfx-own-kernels own_kernels/conformance.cpp)
target_link_libraries(tfx-own-kernels PRIVATE tfx_own_kernels)

if(TFX_BUILD_BENCHMARKS)
  tfx_add_example(tfx-bench-own-kernels own_kernels/benchmark.cpp)
  target_link_libraries(tfx-bench-own-kernels PRIVATE tfx_own_kernels benchmark::benchmark)

  tfx_add_example(tfx-custom-benchmark custom/benchmark.cpp)
  target_link_libraries(tfx-custom-benchmark PRIVATE tfx::benchmark)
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

set(TFX_DEMO_MODEL hf:HuggingFaceTB/SmolLM2-135M-Instruct CACHE STRING "The model that the demo runs")
add_custom_target(demo
  COMMAND tfx_command run -m ${TFX_DEMO_MODEL} --quant Q8_0 --temp 0 -n 200 -p "Why is the sky blue?"
  USES_TERMINAL VERBATIM)
