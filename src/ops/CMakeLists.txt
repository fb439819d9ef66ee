tilewright_layer(ops USES cuda)
target_link_libraries(tilewright_ops PRIVATE SQLite::SQLite3)
# The host shares parameter structs and index arithmetic with the kernels.
target_include_directories(tilewright_ops SYSTEM PUBLIC "${PROJECT_SOURCE_DIR}/kernel_templates")
tilewright_embed(tilewright_ops kernel_files "${PROJECT_SOURCE_DIR}/kernel_templates" *.cuh)
tilewright_embed(tilewright_ops space_files "${PROJECT_SOURCE_DIR}/configs/spaces" *.json)
