tilewright_layer(cuda USES core)
target_include_directories(tilewright_cuda SYSTEM PUBLIC "${CUDA_H_FOLDER}" PRIVATE "${NVRTC_H_FOLDER}")
target_link_libraries(tilewright_cuda PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(compiler.cpp
  PROPERTIES COMPILE_DEFINITIONS "TILEWRIGHT_BUILD_NVRTC=\"${TILEWRIGHT_NVRTC}\"")
