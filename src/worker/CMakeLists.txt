tilewright_layer(worker USES ops libtorch EXCLUDE main.cpp)

add_executable(tilewright-worker main.cpp)
target_link_libraries(tilewright-worker PRIVATE tilewright_worker)
