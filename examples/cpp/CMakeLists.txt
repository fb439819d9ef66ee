cmake_minimum_required(VERSION 3.22)
project(decode LANGUAGES CXX)

find_package(tilewright 0.1 REQUIRED)
add_executable(decode decode.cpp)
target_compile_features(decode PRIVATE cxx_std_17)
target_link_libraries(decode PRIVATE tilewright::tilewright)

# Only for the example's own memory: tilewright's headers need nothing of CUDA.
find_path(CUDA_H_FOLDER cuda.h PATHS /usr/local/cuda/include REQUIRED)
find_library(CUDA_DRIVER NAMES cuda libcuda.so.1 REQUIRED)
target_include_directories(decode SYSTEM PRIVATE "${CUDA_H_FOLDER}")
target_link_libraries(decode PRIVATE "${CUDA_DRIVER}")
