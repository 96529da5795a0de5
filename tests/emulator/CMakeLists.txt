# A GPU for machines without one. `.cu` files are compiled as C++ against the headers in include/, which stand in for
# CUDA's, and their kernels run as fibers. docs/gpu.md says what it checks.

add_library(tfx_emulator STATIC blocks.cpp memory.cpp nccl.cpp runtime.cpp)
target_include_directories(tfx_emulator SYSTEM PRIVATE include)  # Their names are CUDA's, which the linter refuses.
target_link_libraries(tfx_emulator PRIVATE fmt::fmt Threads::Threads)
target_compile_features(tfx_emulator PRIVATE cxx_std_20)
# A fiber's jumps would upset a shadow stack.
target_compile_options(tfx_emulator PRIVATE -march=native -fcf-protection=none -U_FORTIFY_SOURCE)
# tfx looks NCCL up by name, so the stand-in has to be linked and exported.
target_link_options(tfx_emulator INTERFACE LINKER:--undefined=ncclSend "LINKER:--export-dynamic-symbol=nccl*")
tfx_add_warnings(tfx_emulator)

# Has the C++ compiler build these `.cu` files of a target for the emulator.
function(tfx_emulate_sources target)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  # The first folder comes before tfx's own, to take the place of ptx.cuh.
  set(options -iquote${here}/replaced -isystem${here}/include -march=native -fno-strict-aliasing
              -Wno-unknown-pragmas -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  target_link_libraries(${target} PRIVATE tfx_emulator)
endfunction()
