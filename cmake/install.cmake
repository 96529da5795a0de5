# A relocatable package, and CPack's archive of it. tfxConfig.cmake finds the dependencies where it is used.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(tfx_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tfx)

set_target_properties(tfx_compiled PROPERTIES EXCLUDE_FROM_ALL OFF)
install(TARGETS tfx_headers tfx_header_only tfx_compiled EXPORT tfx INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TFX_CUDA)
  install(TARGETS tfx_cuda EXPORT tfx)
endif()
if(TFX_MPI)
  install(TARGETS tfx_mpi EXPORT tfx)
endif()
install(EXPORT tfx NAMESPACE tfx:: DESTINATION ${tfx_package_dir} FILE tfxTargets.cmake)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE FILES_MATCHING PATTERN *.hpp PATTERN *.cuh)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md
              ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tfx)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tfx)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/tfxConfig.cmake.in ${PROJECT_BINARY_DIR}/package/tfxConfig.cmake
                              INSTALL_DESTINATION ${tfx_package_dir})
# Every release keeps what the earlier ones promised.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/tfxConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
file(GLOB finders ${CMAKE_CURRENT_LIST_DIR}/find_*.cmake)
install(FILES ${PROJECT_BINARY_DIR}/package/tfxConfig.cmake ${PROJECT_BINARY_DIR}/package/tfxConfigVersion.cmake ${finders}
        DESTINATION ${tfx_package_dir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples DESTINATION ${CMAKE_INSTALL_DATADIR}/tfx PATTERN build EXCLUDE)

# The conda-forge environment ends with the build folder, so the package takes along what its users need of it.
if(tfx_conda_ready)
  set(bundle ${CMAKE_INSTALL_LIBDIR}/tfx)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/bundled.cmake DESTINATION ${tfx_package_dir})
  foreach(part benchmark boost/mp11 boost/mp11.hpp fmt hwy nlohmann pcre2.h utf8proc.h)
    cmake_path(GET part PARENT_PATH folder)
    if(IS_DIRECTORY ${TFX_CONDA_PREFIX}/include/${part})
      install(DIRECTORY ${TFX_CONDA_PREFIX}/include/${part} DESTINATION ${bundle}/include/${folder})
    else()
      install(FILES ${TFX_CONDA_PREFIX}/include/${part} DESTINATION ${bundle}/include/${folder})
    endif()
  endforeach()
  # Those that only the command line needs are installed with its program.
  foreach(library benchmark fmt gcc_s hwy pcre2-8 stdc++ utf8proc)
    file(GLOB names ${TFX_CONDA_PREFIX}/lib/lib${library}.so.*)
    list(FILTER names EXCLUDE REGEX "[.]py$")
    install(FILES ${names} DESTINATION ${bundle})
  endforeach()
  install(FILES ${TFX_CONDA_PREFIX}/lib/libstdc++.so DESTINATION ${bundle})
endif()

# Installs a program as the component `command`. The shared libraries that are not the system's go with it, because
# those of the conda-forge environment would end with the build folder. They find each other beside themselves.
function(tfx_install_program target)
  set(private_libraries ${CMAKE_INSTALL_LIBDIR}/tfx)
  file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/tfx)
  set(search_path $ORIGIN/${from_program})
  # The libraries of MPI and CUDA belong to the machine's own installations, and stay there.
  set(left_in_place "")
  foreach(library IN LISTS MPI_CXX_LIBRARIES CUDA_cublas_LIBRARY)
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND search_path ${folder})
    string(REGEX REPLACE "[][().*+?^$|]" "." pattern "${folder}")
    list(APPEND left_in_place "^${pattern}/")
  endforeach()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${search_path}")
  # Unlike a RUNPATH, an RPATH also serves the libraries that those libraries need.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET ${target}_libraries COMPONENT command)
  install(RUNTIME_DEPENDENCY_SET ${target}_libraries DESTINATION ${private_libraries} COMPONENT command
          PRE_EXCLUDE_REGEXES "^lib(mpi|cublas|cuda)" POST_EXCLUDE_REGEXES "^(/usr)?/lib(32|64)?/" ${left_in_place})
  # An archive goes to other machines, so it also has the system's libraries, but for those of the C library.
  install(RUNTIME_DEPENDENCY_SET ${target}_libraries DESTINATION ${private_libraries} COMPONENT archive EXCLUDE_FROM_ALL
          PRE_EXCLUDE_REGEXES "^lib(mpi|cublas|cuda)" "^ld-" "^lib(c|m|mvec|dl|pthread|resolv|rt|util)[.]so"
          POST_EXCLUDE_REGEXES "^$" ${left_in_place})
endfunction()

# Installs the scripts that a program's `completions` command prints, where bash, zsh and fish look for them.
function(tfx_install_completions target)
  if(CMAKE_CROSSCOMPILING)
    return()
  endif()
  set(name $<TARGET_FILE_BASE_NAME:${target}>)
  set(shells bash zsh fish)
  set(folders bash-completion/completions zsh/site-functions fish/vendor_completions.d)
  set(files ${name} _${name} ${name}.fish)
  foreach(shell folder file IN ZIP_LISTS shells folders files)
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.${shell})
    install(CODE "execute_process(COMMAND \"$<TARGET_FILE:${target}>\" completions ${shell} OUTPUT_FILE \"${script}\"
                                  COMMAND_ERROR_IS_FATAL ANY)" COMPONENT command)
    install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${file} COMPONENT command)
  endforeach()
endfunction()

# Installs the command line, from its own folder: the program, the scripts and tfx::cli.
function(tfx_install_cli)
  tfx_install_program(tfx_command)
  tfx_install_completions(tfx_command)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/tfx-record ${PROJECT_BINARY_DIR}/bin/tfx-report TYPE BIN COMPONENT command)
  set(parts tfx_cli_devices tfx_cli_files tfx_cli_ranks)
  set_target_properties(${parts} PROPERTIES EXCLUDE_FROM_ALL OFF)
  # Its header has a folder of its own, so that `cli/` is on the include path only of those who link it.
  install(TARGETS tfx_cli ${parts} EXPORT tfx_cli INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tfx-cli)
  install(FILES cli/cli.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tfx-cli/cli)
  install(EXPORT tfx_cli NAMESPACE tfx:: DESTINATION ${tfx_package_dir} FILE tfxCliTargets.cmake)
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};tfx;ALL;/;${PROJECT_BINARY_DIR};tfx;archive;/")
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tfx-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
