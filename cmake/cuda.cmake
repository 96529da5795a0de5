# tfx::cuda: the one translation unit that nvcc compiles, on top of tfx::compiled.

if(NOT TFX_EMULATE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # sm_80's code runs on 8.x, and later GPUs compile sm_90's PTX.
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12.3 REQUIRED)
endif()

set(tfx_cuda_unit ${PROJECT_SOURCE_DIR}/include/tfx/backend/cuda/cuda.cu)
add_library(tfx_cuda STATIC ${tfx_cuda_unit})
add_library(tfx::cuda ALIAS tfx_cuda)
set_target_properties(tfx_cuda PROPERTIES EXPORT_NAME cuda POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(tfx_cuda INTERFACE TFX_HAVE_CUDA)
target_link_libraries(tfx_cuda PUBLIC tfx::compiled PRIVATE ${CMAKE_DL_LIBS})
tfx_add_warnings(tfx_cuda)

if(TFX_EMULATE_CUDA)
  add_subdirectory(tests/emulator)
  tfx_emulate_sources(tfx_cuda ${tfx_cuda_unit})
  return()
endif()

set_target_properties(tfx_cuda PROPERTIES CUDA_STANDARD 20)
target_link_libraries(tfx_cuda PRIVATE CUDA::cudart_static CUDA::cublas)
# Diagnostic 1675 is for the `GCC unroll` pragmas in host code, which nvcc passes on.
target_compile_options(tfx_cuda PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--diag-suppress=1675>")
target_compile_options(tfx_cuda PRIVATE --threads=0)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  target_compile_options(tfx_cuda PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
else()
  target_compile_features(tfx_cuda PUBLIC cuda_std_20)
endif()
