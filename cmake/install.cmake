# Two components: `library`, for find_package(tilewright), and `tools`, the command that tunes.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tilewright")
install(TARGETS tilewright_shared EXPORT tilewright
  LIBRARY COMPONENT library
  INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY src/api/include/ TYPE INCLUDE COMPONENT library)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewrightConfig.cmake
  DESTINATION "${package_folder}" COMPONENT library)
write_basic_package_version_file(tilewrightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT library)

install(TARGETS tilewright tilewright-compiler COMPONENT tools)
# A wheel's worker must not remember the PyTorch of its build.
if(TILEWRIGHT_TORCH AND NOT SKBUILD)
  set_property(TARGET tilewright-worker APPEND PROPERTY
    INSTALL_RPATH "${TILEWRIGHT_SITE_PACKAGES}/torch/lib")
  install(TARGETS tilewright-worker COMPONENT tools)
endif()
