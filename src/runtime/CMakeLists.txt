tilewright_layer(runtime USES store)
tilewright_embed(tilewright_runtime shipped_files "${PROJECT_SOURCE_DIR}/tuning_db" *.jsonl)
