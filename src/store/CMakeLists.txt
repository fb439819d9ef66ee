tilewright_layer(store USES formats)
target_link_libraries(tilewright_store PRIVATE SQLite::SQLite3)
tilewright_embed(tilewright_store migration_files "${PROJECT_SOURCE_DIR}/tuning_db/migrations" *.sql)
