# The single header, without the TLS and compression that packages switch on. Some distributions ship only its
# declarations. The server derives from its classes, which change between versions.
find_path(TFX_HTTPLIB_INCLUDE_DIR httplib.h)
if(TFX_HTTPLIB_INCLUDE_DIR)
  file(STRINGS ${TFX_HTTPLIB_INCLUDE_DIR}/httplib.h tfx_httplib_is_whole REGEX "^inline bool set_socket_opt\\(")
  file(STRINGS ${TFX_HTTPLIB_INCLUDE_DIR}/httplib.h tfx_httplib_suits REGEX "CPPHTTPLIB_VERSION \"0\\.43\\.")
endif()
if(tfx_httplib_is_whole AND tfx_httplib_suits)
  add_library(httplib::httplib INTERFACE IMPORTED)
  target_include_directories(httplib::httplib INTERFACE ${TFX_HTTPLIB_INCLUDE_DIR})
endif()
