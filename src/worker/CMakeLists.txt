include("${PROJECT_SOURCE_DIR}/cmake/torch.cmake")

tilewright_layer(worker USES ops EXCLUDE main.cpp)
target_link_libraries(tilewright_worker PUBLIC LibTorch)
set_source_files_properties(gpu.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem${CUDA_H_FOLDER};-isystem${CUDA_CRT_FOLDER}")

add_executable(tilewright-worker main.cpp)
target_link_libraries(tilewright-worker PRIVATE tilewright_worker)
