tilewright_layer(libtorch USES cuda)
# Each call of a PyTorch op passes through its small functions.
target_compile_options(tilewright_libtorch PRIVATE -fno-semantic-interposition)
set_source_files_properties(abi.cpp
  PROPERTIES COMPILE_DEFINITIONS "TILEWRIGHT_BUILD_LIBTORCH=\"${TILEWRIGHT_LIBTORCH}\"")
