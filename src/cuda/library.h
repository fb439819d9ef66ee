#pragma once

#include <string>

namespace tilewright::cuda {

// A shared library that stays loaded until the process ends, since static objects may still use it.
class Library {
 public:
  // Throws ErrorKind::unavailable, starting with `failure`.
  Library(const std::string& path, std::string failure);

  [[nodiscard]] bool has(const char* name) const;

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  [[nodiscard]] void* symbol(const char* name) const;

  void* handle_;
  std::string failure_;
};

}  // namespace tilewright::cuda
