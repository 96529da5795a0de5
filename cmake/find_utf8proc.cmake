# Distributions that build utf8proc with its Makefile ship no CMake package for it.
find_path(TFX_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(TFX_UTF8PROC_LIBRARY utf8proc)
if(TFX_UTF8PROC_INCLUDE_DIR AND TFX_UTF8PROC_LIBRARY)
  add_library(utf8proc::utf8proc UNKNOWN IMPORTED)
  set_target_properties(utf8proc::utf8proc PROPERTIES
    IMPORTED_LOCATION ${TFX_UTF8PROC_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${TFX_UTF8PROC_INCLUDE_DIR})
endif()
