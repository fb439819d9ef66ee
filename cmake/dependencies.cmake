find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

# PyTorch's wheels bring cuda.h, nvrtc.h and NVRTC, so no CUDA toolkit is looked for.
set(TILEWRIGHT_SITE_PACKAGES "" CACHE PATH "The site-packages folder that holds torch and nvidia")
file(GLOB wheel_folders "${TILEWRIGHT_SITE_PACKAGES}/nvidia/*")
find_path(CUDA_H_FOLDER cuda.h PATHS ${wheel_folders} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)
find_path(NVRTC_H_FOLDER nvrtc.h PATHS ${wheel_folders} PATH_SUFFIXES include NO_DEFAULT_PATH
          REQUIRED)
find_file(NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 PATHS ${wheel_folders}
          PATH_SUFFIXES lib NO_DEFAULT_PATH REQUIRED)
