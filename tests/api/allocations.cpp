#include <cstdint>
#include <cstdlib>
#include <new>

namespace {

thread_local std::int64_t count = 0;

}  // namespace

// These replace the library's too. A sanitizer has a nothrow form of its own, which must not be
// paired with this delete.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++count;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

// glibc's newlocale() leaks its copy of LOCPATH, which a test sets.
// NOLINTNEXTLINE(readability-identifier-naming): LeakSanitizer's name
extern "C" const char* __lsan_default_suppressions() { return "leak:argz_add_sep"; }

namespace tilewright {

std::int64_t allocations() { return count; }

}  // namespace tilewright
