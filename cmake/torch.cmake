# LibTorch from PyTorch's wheel, by path: find_package(Torch) demands a CUDA toolkit.
include_guard(GLOBAL)

set(torch_folder "${TILEWRIGHT_SITE_PACKAGES}/torch")
foreach(name torch_cuda c10_cuda torch_cpu c10)
  find_library(${name}_LIBRARY ${name} PATHS "${torch_folder}/lib" NO_DEFAULT_PATH REQUIRED)
endforeach()

# The wheel's headers include a newer fmt, which would hide the one that we link.
find_path(FMT_FOLDER fmt/core.h
  HINTS "${fmt_DIR}/../../../include" "${fmt_DIR}/../../../../include" REQUIRED)
set(our_fmt "${PROJECT_BINARY_DIR}/our_fmt")
file(MAKE_DIRECTORY "${our_fmt}")
file(CREATE_LINK "${FMT_FOLDER}/fmt" "${our_fmt}/fmt" SYMBOLIC)

add_library(LibTorch INTERFACE IMPORTED GLOBAL)
target_include_directories(LibTorch SYSTEM INTERFACE "${our_fmt}" "${torch_folder}/include")
# libtorch_cuda registers its kernels as it loads, so it is needed even where no symbol is. A RUNPATH
# lets LD_LIBRARY_PATH name the same PyTorch at another path.
target_link_libraries(LibTorch INTERFACE
  "-Wl,--enable-new-dtags,--push-state,--no-as-needed" "${torch_cuda_LIBRARY}" "-Wl,--pop-state"
  "${c10_cuda_LIBRARY}" "${torch_cpu_LIBRARY}" "${c10_LIBRARY}")

# ATen/cuda/CUDAGraph.h reaches two headers under crt/, which NVIDIA's runtime wheel leaves out.
# One of the other wheels that PyTorch requires has them.
find_path(CUDA_CRT_FOLDER crt/host_defines.h
  PATHS "${CUDA_H_FOLDER}" "${TILEWRIGHT_SITE_PACKAGES}/triton/backends/nvidia/include"
  NO_DEFAULT_PATH REQUIRED)
