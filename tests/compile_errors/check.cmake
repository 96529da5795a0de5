# Compiles one case of wrong.cpp. Its only error must come early, name the policy and contain the sentence.
# Without a case, it precompiles HEADER for the others.
list(TRANSFORM INCLUDES PREPEND -I)
set(compile ${COMPILER} -std=c++20 -DTFX_COMPILED ${INCLUDES})
if(NOT DEFINED CASE)
  file(WRITE ${HEADER} "#include <tfx/tfx.hpp>\n")
  execute_process(COMMAND ${compile} -x c++-header ${HEADER} -o ${HEADER}.gch COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()
execute_process(COMMAND ${compile} -fsyntax-only -include ${HEADER} -DCASE=${CASE} ${CMAKE_CURRENT_LIST_DIR}/wrong.cpp
                ERROR_VARIABLE output)
string(REGEX MATCHALL " error: [^\n]*" errors "${output}")
list(REMOVE_DUPLICATES errors)  # GCC prints it twice.
list(LENGTH errors count)
string(REGEX MATCH " error: [^\n]*" sentence "${output}")
string(FIND "${output}" " error: " offset)
string(SUBSTRING "${output}" 0 ${offset} before)
string(REGEX MATCHALL "\n" lines "${before}")
list(LENGTH lines line)
if(NOT count EQUAL 1 OR line GREATER 9 OR NOT sentence MATCHES "${POLICY}.*${SENTENCE}")
  message(FATAL_ERROR "Expected one early error about ${POLICY} that says '${SENTENCE}', but got:\n${output}")
endif()
