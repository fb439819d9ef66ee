tilewright_layer(formats USES ops)
tilewright_embed(tilewright_formats suite_files "${PROJECT_SOURCE_DIR}/configs/suites" *.json)
