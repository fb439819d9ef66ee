# A folder of src/ may use only the folders before it.
set(TILEWRIGHT_LAYERS core cuda ops formats store runtime libtorch worker tuner api report service
  cli python)

# tilewright_layer(NAME [USES layer...] [EXCLUDE file...]) makes the static library tilewright_NAME
# from the current folder. It sees only the headers of the layers that it uses, directly or not.
function(tilewright_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;EXCLUDE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
  list(REMOVE_ITEM sources ${arg_EXCLUDE})
  add_library(tilewright_${name} STATIC ${sources})

  set(headers "${PROJECT_BINARY_DIR}/include/${name}")
  file(MAKE_DIRECTORY "${headers}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${headers}/${name}" SYMBOLIC)
  target_include_directories(tilewright_${name} PUBLIC "${headers}")

  foreach(used IN LISTS arg_USES)
    if(NOT TARGET tilewright_${used})
      message(FATAL_ERROR "src/${name} cannot use src/${used}, which is not an earlier layer")
    endif()
    target_link_libraries(tilewright_${name} PUBLIC tilewright_${used})
  endforeach()
endfunction()
