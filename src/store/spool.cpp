#include "store/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/error.h"

namespace tilewright {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{1} << 18;
constexpr std::size_t kIdDigitsInKey = 6;

template <class AnyEntry, class Visit>
void for_each_field(AnyEntry& entry, Visit visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  all(entry.json, entry.id, entry.timestamp, entry.problem, entry.gpu.name, entry.gpu.arch,
      entry.gpu.sm_count, entry.gpu.shared_bytes, entry.timing, entry.is_foreign, entry.kernel,
      entry.won_us);
}

struct Packer {
  std::string& bytes;

  template <class Plain>
  void operator()(const Plain& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void operator()(const std::string& text) {
    (*this)(text.size());
    bytes += text;
  }
  template <class Value>
  void operator()(const std::optional<Value>& value) {
    (*this)(value.has_value());
    if (value) (*this)(*value);
  }
};

struct Unpacker {
  const char* next;

  template <class Plain>
  void operator()(Plain& value) {
    std::memcpy(&value, next, sizeof value);
    next += sizeof value;
  }
  void operator()(std::string& text) {
    std::size_t size = 0;
    (*this)(size);
    text.assign(next, size);
    next += size;
  }
  template <class Value>
  void operator()(std::optional<Value>& value) {
    bool has_value = false;
    (*this)(has_value);
    if (has_value != value.has_value()) value = has_value ? std::optional(Value{}) : std::nullopt;
    if (value) (*this)(*value);
  }
};

}  // namespace

// Not in the temporary folder, which is often memory.
Spool::Spool(const std::filesystem::path& store)
    : store_(store), buffer_(kBufferBytes), file_(nullptr, std::fclose) {
  std::string name = store.string() + "-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) fail();
  unlink(name.c_str());
  file_.reset(fdopen(descriptor, "w"));
  if (!file_) fail();
  std::setvbuf(file_.get(), buffer_.data(), _IOFBF, buffer_.size());
}

void Spool::add(const Entry& entry) {
  bytes_.clear();
  for_each_field(entry, Packer{bytes_});
  if (std::fwrite(bytes_.data(), bytes_.size(), 1, file_.get()) != 1) fail();
  // The length goes first, so that a family's sizes arrive in rising order: 9 before 10.
  std::string key =
      fmt::format("{:07}{}\t{}\t{}{}", entry.problem.size(), entry.problem, entry.gpu.name,
                  entry.timestamp, std::string_view(entry.id).substr(0, kIdDigitsInKey));
  places_.push_back({std::move(key), static_cast<std::int64_t>(file_bytes_), bytes_.size()});
  file_bytes_ += bytes_.size();
  memory_bytes_ += sizeof(Place) + places_.back().key.size();
}

void Spool::sort() {
  if (std::fflush(file_.get()) != 0) fail();
  std::ranges::sort(places_, {}, &Place::key);
}

std::size_t Spool::take(Entry& entry) {
  const Place& place = places_[taken_++];
  bytes_.resize(place.size);
  if (pread(fileno(file_.get()), bytes_.data(), place.size, place.offset) != std::ssize(bytes_)) {
    fail();
  }
  for_each_field(entry, Unpacker{bytes_.data()});
  return place.size;
}

void Spool::fail() const {
  throw Error(ErrorKind::storage, "'{}': cannot keep rows beside it: {}", store_.string(),
              std::generic_category().message(errno));
}

}  // namespace tilewright
