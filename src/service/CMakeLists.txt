# Beast and Asio, which serve, are only headers.
find_package(Boost 1.74 CONFIG REQUIRED)

# cpp-httplib is the client of `sync`, with TLS. Debian's is a library that pkg-config finds;
# conda-forge's and its own install are CMake packages.
find_package(httplib CONFIG QUIET)
if(TARGET httplib::httplib)
  set(httplib httplib::httplib)
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib>=0.11)
  set(httplib PkgConfig::HTTPLIB)
endif()

tilewright_layer(service USES tuner report)
target_link_libraries(tilewright_service PRIVATE Boost::headers ${httplib})
set_source_files_properties(api.cpp PROPERTIES
  COMPILE_DEFINITIONS "TILEWRIGHT_VERSION=\"${PROJECT_VERSION}\"")
tilewright_embed(tilewright_service openapi_files "${PROJECT_SOURCE_DIR}/docs" openapi.yaml)
