# The dependencies that were installed with the package, in lib/tfx. A target that the project already has is kept.

block(SCOPE_FOR VARIABLES)
  cmake_path(SET bundle NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../tfx)
  set(entries fmt::fmt=fmt hwy::hwy=hwy PCRE2::8BIT=pcre2-8 utf8proc::utf8proc=utf8proc Boost::mp11=
              nlohmann_json::nlohmann_json= benchmark::benchmark=benchmark)
  # These have no headers here, so they do not take the names that a project may go on to look for.
  if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/tfxCliTargets.cmake)
    list(APPEND entries tfx::cli_libraries=curl,crypto,edit,png16,turbojpeg,sndfile)
  endif()
  foreach(entry IN LISTS entries)
    string(REGEX REPLACE "[=,]" ";" libraries ${entry})
    list(POP_FRONT libraries target)
    if(TARGET ${target} OR (target STREQUAL "hwy::hwy" AND TARGET hwy))
      continue()
    endif()
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${bundle}/include)
    foreach(library IN LISTS libraries)
      file(GLOB names ${bundle}/lib${library}.so.*)
      if(library AND names)
        list(GET names 0 name)
        target_link_libraries(${target} INTERFACE ${name})
        target_link_directories(${target} INTERFACE ${bundle})  # They need the C++ library that lies beside them.
      endif()
    endforeach()
  endforeach()
endblock()
