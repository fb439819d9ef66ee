#include "cuda/library.h"

#include <dlfcn.h>

#include <utility>

#include "core/error.h"

namespace tilewright::cuda {

Library::Library(const std::string& path, std::string failure)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), failure_(std::move(failure)) {
  if (handle_ == nullptr) throw Error(ErrorKind::unavailable, "{} ({})", failure_, dlerror());
}

bool Library::has(const char* name) const { return dlsym(handle_, name) != nullptr; }

void* Library::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) throw Error(ErrorKind::unavailable, "{} (it lacks {})", failure_, name);
  return found;
}

}  // namespace tilewright::cuda
