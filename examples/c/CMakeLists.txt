cmake_minimum_required(VERSION 3.22)
project(attention LANGUAGES C)

find_package(tilewright 0.1 REQUIRED)
add_executable(attention attention.c)
target_compile_features(attention PRIVATE c_std_99)
target_link_libraries(attention PRIVATE tilewright::tilewright)

# Only for the example's own memory: tilewright's headers need nothing of CUDA.
find_path(CUDA_H_FOLDER cuda.h PATHS /usr/local/cuda/include REQUIRED)
find_library(CUDA_DRIVER NAMES cuda libcuda.so.1 REQUIRED)
target_include_directories(attention SYSTEM PRIVATE "${CUDA_H_FOLDER}")
target_link_libraries(attention PRIVATE "${CUDA_DRIVER}")
