add_executable(scripted-worker scripted/main.cpp)
target_link_libraries(scripted-worker PRIVATE tilewright_core)

tilewright_tests(tuner tilewright_tuner)
add_dependencies(tuner_tests scripted-worker tilewright-compiler)
