add_library(tilewright_torch MODULE
  attention.cpp attention_options.cpp launcher.cpp loaded_ops.cpp rotary.cpp tensors.cpp training.cpp)
target_link_libraries(tilewright_torch PRIVATE
  tilewright::tilewright tilewright_libtorch ${SHARED_CXX_RUNTIME})
target_link_options(tilewright_torch PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--no-undefined")
set_target_properties(tilewright_torch PROPERTIES
  CXX_VISIBILITY_PRESET hidden LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
