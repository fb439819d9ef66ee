# The components: `library`, for find_package(tilewright); `tools`, the command that tunes; and
# `python`, which lays out both as the wheel does, beside the Python package.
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

install(TARGETS tilewright tilewright-compiler tilewright-worker COMPONENT tools)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
set(programs tilewright tilewright-worker tilewright-compiler)
add_custom_target(tilewright_package DEPENDS tilewright_torch ${programs})
# With these, a C program finds the NVRTC and the PyTorch that are installed beside the wheel.
set_property(TARGET tilewright_torch tilewright_shared ${programs} APPEND PROPERTY INSTALL_RPATH
  $ORIGIN/../lib $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cuda_nvrtc/lib
  $ORIGIN/../../torch/lib)

install(DIRECTORY python/ DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(TARGETS ${programs} DESTINATION tilewright/bin ${in_wheel})
install(TARGETS tilewright_torch LIBRARY DESTINATION tilewright/lib ${in_wheel})
install(TARGETS tilewright_shared EXPORT wheel
  LIBRARY DESTINATION tilewright/lib ${in_wheel} NAMELINK_SKIP  # a wheel holds no links
  INCLUDES DESTINATION tilewright/include)
install(DIRECTORY src/api/include/ DESTINATION tilewright/include ${in_wheel})
install(EXPORT wheel NAMESPACE tilewright:: FILE tilewrightConfig.cmake
  DESTINATION tilewright/lib/cmake/tilewright ${in_wheel})
install(FILES "${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake"
  DESTINATION tilewright/lib/cmake/tilewright ${in_wheel})
if(TILEWRIGHT_NOTICES)
  install(DIRECTORY "${TILEWRIGHT_NOTICES}/" DESTINATION tilewright/notices ${in_wheel})
endif()
