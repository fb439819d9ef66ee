# scripts/build_wheel.sh sets this. The code needs a newer libstdc++ than manylinux_2_28 promises.
set(TILEWRIGHT_OLD_LIBSTDCXX "" CACHE FILEPATH "The oldest libstdc++.so that the wheel may meet")

if(NOT TILEWRIGHT_OLD_LIBSTDCXX)
  set(FMT_TARGET fmt::fmt)
  return()
endif()

set(FMT_TARGET fmt::fmt-header-only)
add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL,--as-needed)
# The PyTorch ops throw exceptions that PyTorch catches, so they must share its runtime. Only what
# the old library lacks is linked in.
set(SHARED_CXX_RUNTIME "${TILEWRIGHT_OLD_LIBSTDCXX}")
