tilewright_layer(report USES runtime)
tilewright_embed(tilewright_report page_files "${CMAKE_CURRENT_SOURCE_DIR}/page" *.*)
