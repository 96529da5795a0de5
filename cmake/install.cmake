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
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE FILES_MATCHING PATTERN *.hpp)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tfx)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tfx)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/tfxConfig.cmake.in ${PROJECT_BINARY_DIR}/package/tfxConfig.cmake
                              INSTALL_DESTINATION ${tfx_package_dir})
# Every release keeps what the earlier ones promised.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/tfxConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/tfxConfig.cmake ${PROJECT_BINARY_DIR}/package/tfxConfigVersion.cmake
              ${CMAKE_CURRENT_LIST_DIR}/find_mp11.cmake ${CMAKE_CURRENT_LIST_DIR}/find_pcre2.cmake
              ${CMAKE_CURRENT_LIST_DIR}/find_utf8proc.cmake
        DESTINATION ${tfx_package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tfx-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
