# It has the real driver's name, so once it is loaded, whatever loads the driver finds it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(emulator MODULE ${sources})
target_include_directories(emulator SYSTEM PRIVATE "${CUDA_H_FOLDER}")
target_include_directories(emulator PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_options(emulator PRIVATE -O3 -march=native -fno-trapping-math -ffp-contract=off)
target_link_options(emulator PRIVATE LINKER:-soname,libcuda.so.1)
