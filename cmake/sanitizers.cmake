# See docs/sanitizers.md.
option(TILEWRIGHT_ASAN "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TILEWRIGHT_TSAN "Build with ThreadSanitizer" OFF)

if(TILEWRIGHT_ASAN AND TILEWRIGHT_TSAN)
  message(FATAL_ERROR "TILEWRIGHT_ASAN and TILEWRIGHT_TSAN cannot share a build; use two folders")
elseif(TILEWRIGHT_ASAN)
  # Undefined behaviour must fail a test, and not only print.
  set(sanitizer_options -fsanitize=address,undefined -fno-sanitize-recover=all)
elseif(TILEWRIGHT_TSAN)
  set(sanitizer_options -fsanitize=thread)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)  # it warns of each fence in Asio
else()
  return()
endif()

# -g1 gives a report its line numbers, and is much quicker to compile than -g.
add_compile_options(${sanitizer_options} -O1 -g1 -fno-omit-frame-pointer)
add_link_options(${sanitizer_options})
