# An object library, as a linker would leave the CUDA forms in a static one.
add_library(tfx_own_kernels OBJECT delta_rule.cpp)
target_include_directories(tfx_own_kernels PUBLIC ..)
target_link_libraries(tfx_own_kernels PUBLIC tfx::compiled)
tfx_add_warnings(tfx_own_kernels)
if(TFX_CUDA)
  target_sources(tfx_own_kernels PRIVATE cuda_forms.cu)
  target_link_libraries(tfx_own_kernels PUBLIC tfx::cuda)
endif()
