tilewright_layer(core)
target_link_libraries(tilewright_core
  PUBLIC fmt::fmt spdlog::spdlog nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE "${XXHASH_LIBRARY}")
