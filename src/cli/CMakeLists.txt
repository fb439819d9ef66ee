tilewright_layer(cli USES tuner report service EXCLUDE main.cpp)
target_link_libraries(tilewright_cli PRIVATE CLI11::CLI11)
set_source_files_properties(command_line.cpp examination.cpp PROPERTIES
  COMPILE_DEFINITIONS "TILEWRIGHT_VERSION=\"${PROJECT_VERSION}\"")

add_executable(tilewright main.cpp)
target_link_libraries(tilewright PRIVATE tilewright_cli)
