# The Python package: `cmake --install BUILD --component python` lays it out as the wheel does.
include("${PROJECT_SOURCE_DIR}/cmake/torch.cmake")
set(torch_headers "${TILEWRIGHT_SITE_PACKAGES}/torch/include")

add_library(tilewright_torch MODULE attention.cpp launcher.cpp rotary.cpp tensors.cpp)
# With a target version, PyTorch's headers offer only what later versions keep.
target_compile_definitions(tilewright_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_include_directories(tilewright_torch SYSTEM PRIVATE
  "${PROJECT_BINARY_DIR}/our_fmt" "${torch_headers}")
target_link_libraries(tilewright_torch PRIVATE
  tilewright::tilewright fmt::fmt "${torch_cpu_LIBRARY}" ${CMAKE_DL_LIBS})
target_link_options(tilewright_torch PRIVATE "-Wl,--no-undefined")
set_target_properties(tilewright_torch PROPERTIES CXX_VISIBILITY_PRESET hidden)

set(programs tilewright tilewright-worker tilewright-compiler)
add_custom_target(tilewright_package DEPENDS tilewright_torch ${programs})
set_property(TARGET tilewright_torch tilewright_shared ${programs}
  APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")

file(STRINGS "${torch_headers}/torch/headeronly/version.h" torch_version
  REGEX "^#define TORCH_VERSION_M(AJ|IN)OR [0-9]+$")
list(TRANSFORM torch_version REPLACE ".* " "")
list(JOIN torch_version "." torch_version)
file(CONFIGURE OUTPUT torch-version CONTENT "${torch_version}\n")

set(in_package COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/python/" DESTINATION . ${in_package}
  PATTERN __pycache__ EXCLUDE)
install(TARGETS ${programs} DESTINATION tilewright/bin ${in_package})
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/torch-version" DESTINATION tilewright/bin ${in_package})
install(TARGETS tilewright_torch tilewright_shared
  LIBRARY DESTINATION tilewright/lib ${in_package} NAMELINK_SKIP)
install(CODE [[
  set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/tilewright/lib")
  # A wheel holds no links, so each library is one file under the name that the loader asks for.
  file(RENAME "${folder}/$<TARGET_FILE_NAME:tilewright_shared>"
              "${folder}/$<TARGET_SONAME_FILE_NAME:tilewright_shared>")
  # The machine that installs the wheel may lack these.
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "$<TARGET_FILE:tilewright>"
    RESOLVED_DEPENDENCIES_VAR libraries
    PRE_INCLUDE_REGEXES "^lib(fmt|spdlog|sqlite3|xxhash|cpp-httplib|brotli[a-z]+)[.]"
    PRE_EXCLUDE_REGEXES ".")
  foreach(needed IN LISTS libraries)
    get_filename_component(name "${needed}" NAME)
    file(COPY_FILE "${needed}" "${folder}/${name}" ONLY_IF_DIFFERENT)
  endforeach()
]] ${in_package})
