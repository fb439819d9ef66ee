tilewright_tests(cli tilewright_runtime)
add_dependencies(cli_tests tilewright tilewright-compiler fake_driver scripted-worker)
target_compile_definitions(cli_tests PRIVATE
  "TILEWRIGHT_PROGRAM=\"$<TARGET_FILE:tilewright>\""
  "TILEWRIGHT_FAKE_DRIVER_FOLDER=\"$<TARGET_FILE_DIR:fake_driver>\""
  "TILEWRIGHT_SCRIPTED_WORKER=\"$<TARGET_FILE:scripted-worker>\"")
