# tfx::mpi: one translation unit on top of tfx::compiled. Nothing else sees MPI's headers or flags.

set(TFX_MPI_CONDA_PREFIX ${PROJECT_SOURCE_DIR}/build/conda-mpi CACHE PATH
    "Where Open MPI from conda-forge goes, if the system has no MPI")

# An environment of its own, so that the other presets neither download MPI nor link its libraries.
if(PROJECT_IS_TOP_LEVEL AND TFX_FETCH_DEPENDENCIES AND NOT MPI_CXX_COMPILER AND NOT MPI_HOME AND NOT DEFINED ENV{MPI_HOME})
  find_program(tfx_system_mpi NAMES mpicxx mpic++ NO_CACHE)
  if(NOT tfx_system_mpi)
    tfx_make_conda_environment(tfx_mpi_ready ${TFX_MPI_CONDA_PREFIX} openmpi=5)
  endif()
  if(tfx_mpi_ready)
    set(MPI_HOME ${TFX_MPI_CONDA_PREFIX})
  endif()
endif()
set(MPI_CXX_SKIP_MPICXX ON)  # tfx calls the C interface.
find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
message(STATUS "Start MPI jobs with ${MPIEXEC_EXECUTABLE}")

add_library(tfx_mpi STATIC ${PROJECT_SOURCE_DIR}/include/tfx/mpi/mpi.cpp)
add_library(tfx::mpi ALIAS tfx_mpi)
set_target_properties(tfx_mpi PROPERTIES EXPORT_NAME mpi POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(tfx_mpi INTERFACE TFX_HAVE_MPI)
target_link_libraries(tfx_mpi PUBLIC tfx::compiled MPI::MPI_CXX)
tfx_add_warnings(tfx_mpi)
