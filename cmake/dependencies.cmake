# Each is looked for before any is missed, so that one message names all that must be installed.
find_package(Threads REQUIRED)
find_package(CLI11 2.1 QUIET)
find_package(fmt QUIET)
find_package(nlohmann_json 3.10 QUIET)
find_package(SQLite3 QUIET)
find_package(ZLIB QUIET)
find_path(BOOST_FOLDER boost/beast.hpp)  # Beast and Asio are only headers
find_path(RAPIDJSON_FOLDER rapidjson/reader.h)
find_library(XXHASH_LIBRARY xxhash)

# Debian's cpp-httplib is a library that pkg-config finds; conda-forge's and its own install are
# CMake packages.
find_package(httplib CONFIG QUIET)
find_package(PkgConfig QUIET)
if(TARGET httplib::httplib)
  set(HTTPLIB_TARGET httplib::httplib)
elseif(PKG_CONFIG_FOUND)
  pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET cpp-httplib>=0.11)
  if(HTTPLIB_FOUND)
    set(HTTPLIB_TARGET PkgConfig::HTTPLIB)
  endif()
endif()

set(found BOOST_FOLDER CLI11_FOUND HTTPLIB_TARGET fmt_FOUND SQLite3_FOUND XXHASH_LIBRARY
  nlohmann_json_FOUND RAPIDJSON_FOLDER ZLIB_FOUND)
set(packages libboost-dev libcli11-dev "libcpp-httplib-dev pkgconf" libfmt-dev libsqlite3-dev
  libxxhash-dev nlohmann-json3-dev rapidjson-dev zlib1g-dev)
set(missing "")
foreach(variable package IN ZIP_LISTS found packages)
  if(NOT ${variable})
    string(APPEND missing " ${package}")
  endif()
endforeach()
if(missing)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu, run\n"
    "  apt-get install${missing}\n"
    "Without root, scripts/build_wheel.sh builds a wheel, and fetches all that it needs.")
endif()

# NVIDIA's wheels bring cuda.h and nvrtc.h, so a CUDA toolkit is needed only without them.
set(TILEWRIGHT_SITE_PACKAGES "" CACHE PATH "The site-packages folder that holds nvidia and torch")
if(TILEWRIGHT_SITE_PACKAGES)
  file(GLOB cuda_folders "${TILEWRIGHT_SITE_PACKAGES}/nvidia/*")
elseif(SKBUILD)  # pip is building, and has installed what pyproject.toml requires
  execute_process(COMMAND "${Python_EXECUTABLE}" -c
    "import glob, sys; print(*(f for p in sys.path for f in glob.glob(p + '/nvidia/*')), sep=';')"
    OUTPUT_VARIABLE cuda_folders OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
list(APPEND cuda_folders ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda /usr)
find_path(CUDA_H_FOLDER cuda.h PATHS ${cuda_folders} PATH_SUFFIXES include NO_DEFAULT_PATH)
find_path(NVRTC_H_FOLDER nvrtc.h PATHS ${cuda_folders} PATH_SUFFIXES include NO_DEFAULT_PATH)
if(NOT CUDA_H_FOLDER OR NOT NVRTC_H_FOLDER)
  message(FATAL_ERROR "cuda.h or nvrtc.h is missing. Set CUDAToolkit_ROOT, or under pip, run\n"
    "  pip install nvidia-cuda-runtime nvidia-cuda-nvrtc")
endif()

# Where the programs look first at run time. A wheel must remember nothing of its build machine.
if(NOT SKBUILD)
  find_file(NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 PATHS ${cuda_folders}
            PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}" NO_DEFAULT_PATH)
  set(TILEWRIGHT_NVRTC "${NVRTC_LIBRARY}")
  if(TILEWRIGHT_SITE_PACKAGES)
    set(TILEWRIGHT_LIBTORCH "${TILEWRIGHT_SITE_PACKAGES}/torch/lib")
  endif()
endif()
