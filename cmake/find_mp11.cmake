# Mp11 is headers only, and not every distribution ships a CMake package with them.
find_path(TFX_MP11_INCLUDE_DIR boost/mp11.hpp)
if(TFX_MP11_INCLUDE_DIR)
  add_library(Boost::mp11 INTERFACE IMPORTED)
  target_include_directories(Boost::mp11 INTERFACE ${TFX_MP11_INCLUDE_DIR})
endif()
