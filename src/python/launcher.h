#pragma once

#include <tilewright/tilewright.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace tilewright::python {

enum class OpName : std::uint8_t { attention, rotary, backward, loaded };

// For every device, so that a tensor on the wrong one gets an error that names it.
void define_attention_ops();
void define_training_ops();
void define_rotary_ops();

// Throws what Python should see of a failure of the C API.
void check(TwStatus status);

TwFamily* find_family(int device, const std::string& text);

// Launches on PyTorch's current stream, with scratch from its allocator, and counts the call.
void launch(OpName op, TwFamily* family, int device, const TwArguments& arguments);

// While `tilewright.tune` watches a callable, every call's problem is kept for it.
bool is_recording();
void record(TwFamily* family, const TwArguments& arguments);

// `Key` has a `device`, a `text()` that names its family, and equality.
template <class Key>
void run(OpName op, const Key& key, const TwArguments& arguments) {
  // A program has a handful of families, and a list of the thread's own needs no lock.
  thread_local std::vector<std::pair<Key, TwFamily*>> families;
  auto found = families.begin();
  while (found != families.end() && found->first != key) ++found;
  if (found == families.end()) {
    found = families.emplace(found, key, find_family(key.device, key.text()));
  }
  launch(op, found->second, key.device, arguments);
  if (is_recording()) record(found->second, arguments);
}

}  // namespace tilewright::python
