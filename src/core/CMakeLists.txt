tilewright_layer(core)
target_link_libraries(tilewright_core
  PUBLIC ${FMT_TARGET} nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE "${XXHASH_LIBRARY}")
target_include_directories(tilewright_core SYSTEM PRIVATE "${RAPIDJSON_FOLDER}")
# An import spends most of its time here, in small functions that call each other.
set_source_files_properties(json_text.cpp field.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-semantic-interposition")
