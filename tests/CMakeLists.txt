find_package(GTest REQUIRED)
include(GoogleTest)

# Tests take far longer to optimise than to run.
add_compile_options(-O0)

# tilewright_tests(NAME library...) makes the program NAME_tests from the current folder.
function(tilewright_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_definitions(${name}_tests
    PRIVATE "TILEWRIGHT_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
