# Debian's cpp-httplib is a library that pkg-config finds; conda-forge's and its own install are
# CMake packages. Without it, all but `serve` and `sync` works.
find_package(httplib CONFIG QUIET)
find_package(PkgConfig QUIET)
if(TARGET httplib::httplib)
  set(httplib httplib::httplib)
elseif(PKG_CONFIG_FOUND)
  pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET GLOBAL cpp-httplib>=0.11)
  if(HTTPLIB_FOUND)
    set(httplib PkgConfig::HTTPLIB)
  endif()
endif()

if(httplib)
  tilewright_layer(service USES tuner report EXCLUDE without_httplib.cpp)
  target_link_libraries(tilewright_service PRIVATE ${httplib})
else()
  message(WARNING "cpp-httplib was not found, so `serve` and `sync` will refuse to run")
  tilewright_layer(service USES tuner report EXCLUDE client.cpp protocol.cpp)
endif()
set_source_files_properties(api.cpp PROPERTIES
  COMPILE_DEFINITIONS "TILEWRIGHT_VERSION=\"${PROJECT_VERSION}\"")
tilewright_embed(tilewright_service openapi_files "${PROJECT_SOURCE_DIR}/docs" openapi.yaml)
