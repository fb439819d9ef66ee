add_subdirectory(gpu)

# It has the real driver's name, so a program that links it finds it when it loads the driver.
add_library(fake_driver SHARED fake_driver/fake_driver.cpp)
target_include_directories(fake_driver SYSTEM PUBLIC "${CUDA_H_FOLDER}")
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

tilewright_tests(api tilewright::tilewright tilewright_runtime fake_driver)
add_dependencies(api_tests tilewright tilewright-compiler scripted-worker)
target_compile_definitions(api_tests PRIVATE
  "TILEWRIGHT_TEST_CUBINS=\"${CMAKE_CURRENT_BINARY_DIR}/cubins\""
  "TILEWRIGHT_FAKE_DRIVER_FOLDER=\"$<TARGET_FILE_DIR:fake_driver>\""
  "TILEWRIGHT_PROGRAM=\"$<TARGET_FILE:tilewright>\""
  "TILEWRIGHT_SCRIPTED_WORKER=\"$<TARGET_FILE:scripted-worker>\"")
# An RPATH, unlike a RUNPATH, comes before a real driver on LD_LIBRARY_PATH.
target_link_options(api_tests PRIVATE LINKER:--disable-new-dtags)

add_test(NAME Install.ExamplesBuildAndRun
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh" "${PROJECT_BINARY_DIR}"
          "${PROJECT_SOURCE_DIR}/examples" "${CUDA_H_FOLDER}" "$<TARGET_FILE:fake_driver>")

# Never built: it gives clang-tidy the example's flags.
add_library(cpp_example OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/examples/cpp/decode.cpp")
target_link_libraries(cpp_example PRIVATE tilewright::tilewright fake_driver)
