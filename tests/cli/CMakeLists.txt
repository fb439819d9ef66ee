tilewright_tests(cli tilewright_runtime)
add_dependencies(cli_tests tilewright)
target_compile_definitions(cli_tests PRIVATE "TILEWRIGHT_PROGRAM=\"$<TARGET_FILE:tilewright>\"")
