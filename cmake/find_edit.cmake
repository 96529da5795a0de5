# libedit ships no CMake package.
find_path(TFX_EDIT_INCLUDE_DIR histedit.h)
find_library(TFX_EDIT_LIBRARY edit)
if(TFX_EDIT_INCLUDE_DIR AND TFX_EDIT_LIBRARY)
  add_library(tfx::libedit INTERFACE IMPORTED)
  target_include_directories(tfx::libedit INTERFACE ${TFX_EDIT_INCLUDE_DIR})
  target_link_libraries(tfx::libedit INTERFACE ${TFX_EDIT_LIBRARY})
endif()
