# The single header, without the TLS and compression that packages switch on. Some distributions ship only its
# declarations.
find_path(TFX_HTTPLIB_INCLUDE_DIR httplib.h)
if(TFX_HTTPLIB_INCLUDE_DIR)
  file(STRINGS ${TFX_HTTPLIB_INCLUDE_DIR}/httplib.h tfx_httplib_is_whole REGEX "^inline bool set_socket_opt\\(")
endif()
if(tfx_httplib_is_whole)
  add_library(httplib::httplib INTERFACE IMPORTED)
  target_include_directories(httplib::httplib INTERFACE ${TFX_HTTPLIB_INCLUDE_DIR})
endif()
