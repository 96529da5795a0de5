# Distributions that build PCRE2 with autotools ship no CMake package for it.
find_path(TFX_PCRE2_INCLUDE_DIR pcre2.h)
find_library(TFX_PCRE2_LIBRARY pcre2-8)
if(TFX_PCRE2_INCLUDE_DIR AND TFX_PCRE2_LIBRARY)
  add_library(PCRE2::8BIT UNKNOWN IMPORTED)
  set_target_properties(PCRE2::8BIT PROPERTIES
    IMPORTED_LOCATION ${TFX_PCRE2_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${TFX_PCRE2_INCLUDE_DIR})
endif()
