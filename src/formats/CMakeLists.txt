tilewright_layer(formats USES ops)
target_link_libraries(tilewright_formats PRIVATE ZLIB::ZLIB)
tilewright_embed(tilewright_formats suite_files "${PROJECT_SOURCE_DIR}/configs/suites" *.json)
