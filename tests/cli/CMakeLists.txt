add_library(fake_nvml SHARED fake_nvml/fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

tilewright_tests(cli tilewright_runtime)
add_dependencies(cli_tests tilewright tilewright-compiler fake_driver fake_nvml scripted-worker)
target_compile_definitions(cli_tests PRIVATE
  "TILEWRIGHT_PROGRAM=\"$<TARGET_FILE:tilewright>\""
  "TILEWRIGHT_FAKE_DRIVER_FOLDER=\"$<TARGET_FILE_DIR:fake_driver>\""
  "TILEWRIGHT_FAKE_NVML_FOLDER=\"$<TARGET_FILE_DIR:fake_nvml>\""
  "TILEWRIGHT_SCRIPTED_WORKER=\"$<TARGET_FILE:scripted-worker>\"")
