cmake_minimum_required(VERSION 3.22)
project(tilewright VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_compile_options(-Wall -Wextra)
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()

option(TILEWRIGHT_TORCH "Build what needs LibTorch: the worker, the Python ops and the tests" ON)

if(SKBUILD)  # pip is building the wheel, for its Python's PyTorch
  execute_process(COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/scripts/find_torch.py"
    OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(TILEWRIGHT_SITE_PACKAGES "${site_packages}" CACHE PATH "")
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/layers.cmake)
include(cmake/sanitizers.cmake)

if(NOT TILEWRIGHT_TORCH)
  list(REMOVE_ITEM TILEWRIGHT_LAYERS worker python)
  add_custom_target(tilewright-worker)  # the tuner's programs hang on this name
endif()

include(CTest)
foreach(folder IN LISTS TILEWRIGHT_LAYERS)
  if(EXISTS "${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt")
    add_subdirectory(src/${folder})
  endif()
endforeach()
add_subdirectory(benchmarks)
include(cmake/install.cmake)
if(BUILD_TESTING AND TILEWRIGHT_TORCH)
  add_subdirectory(tests)
endif()
