# tilewright_embed(TARGET FUNCTION FOLDER PATTERN) builds FOLDER's matching files into TARGET, which
# declares `tilewright::EmbeddedFiles tilewright::FUNCTION()` to read them, sorted by path.
function(tilewright_embed target function folder pattern)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS "${folder}/${pattern}")
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp")
  # Rewritten only when the list changes, so that removing a file also rebuilds.
  file(CONFIGURE OUTPUT "${source}.list" CONTENT "${files}")
  add_custom_command(
    OUTPUT "${source}"
    COMMAND "${CMAKE_COMMAND}" "-DFUNCTION=${function}" "-DFOLDER=${folder}" "-DSOURCE=${source}"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${files} "${source}.list" "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    VERBATIM)
  target_sources(${target} PRIVATE "${source}")
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ "${SOURCE}.list" files)
  string(STRIP "${files}" files)
  list(LENGTH files count)
  set(entries "")
  foreach(file IN LISTS files)
    file(RELATIVE_PATH path "${FOLDER}" "${file}")
    file(READ "${file}" text)
    string(APPEND entries "{\"${path}\"sv, R\"embedded(${text})embedded\"sv},\n")
  endforeach()
  file(WRITE "${SOURCE}" "#include <array>
#include \"core/embedded.h\"
namespace tilewright {
EmbeddedFiles ${FUNCTION}() {
using namespace std::string_view_literals;
static constexpr std::array<EmbeddedFile, ${count}> kFiles{{
${entries}}};
return kFiles;
}
}
")
endif()
