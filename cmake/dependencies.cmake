find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(RAPIDJSON_FOLDER rapidjson/reader.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

# PyTorch's wheels bring cuda.h, nvrtc.h and NVRTC, so a CUDA toolkit is needed only without them.
set(TILEWRIGHT_SITE_PACKAGES "" CACHE PATH "The site-packages folder that holds torch and nvidia")
if(TILEWRIGHT_SITE_PACKAGES)
  file(GLOB cuda_folders "${TILEWRIGHT_SITE_PACKAGES}/nvidia/*")
else()
  set(cuda_folders ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda /usr)
endif()
find_path(CUDA_H_FOLDER cuda.h PATHS ${cuda_folders} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
find_path(NVRTC_H_FOLDER nvrtc.h PATHS ${cuda_folders} PATH_SUFFIXES include NO_DEFAULT_PATH
          REQUIRED)
find_file(NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 PATHS ${cuda_folders}
          PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}" NO_DEFAULT_PATH REQUIRED)
