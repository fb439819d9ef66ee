#include <malloc.h>

#include "formats/jsonl.h"
#include "report/report.h"
#include "runtime/gpu_names.h"
#include "service/api.h"
#include "service/query_string.h"
#include "service/rows.h"
#include "service/state.h"

namespace tilewright::service {
namespace {

constexpr std::uint64_t kMaxRecordsBodyBytes = std::uint64_t{4} << 30;
constexpr std::size_t kChunkBytes = 64 << 10;

// A body that is no JSONL at all need not arrive whole to be refused.
class LineLimit {
 public:
  void add(std::string_view bytes) {
    const std::size_t last = bytes.rfind('\n');
    lines_ += std::ranges::count(bytes, '\n');
    length_ = last == bytes.npos ? length_ + bytes.size() : bytes.size() - last;
    if (length_ <= 2 * kMaxRowBytes) return;
    throw Refusal(400, "body:{}: the line is longer than {} bytes", lines_ + 1, kMaxRowBytes);
  }

 private:
  std::size_t lines_ = 0;
  std::size_t length_ = 0;
};

}  // namespace

Response Api::add_records(const Request& request, const std::string& /*name*/) {
  QueryString(request).refuse_the_rest();
  const Settings& settings = state_->settings;
  std::fstream body = spool(settings.database, [&](const Sink& sink) {
    LineLimit limit;
    request.read_body(kMaxRecordsBodyBytes, [&](std::string_view bytes) {
      limit.add(bytes);
      sink(bytes);
    });
  });

  const std::scoped_lock lock(import_mutex_);
  RowReader rows(body, "body");
  const Store::Imported imported =
      Store(settings.database, Store::Access::write, settings.patience).import_rows([&] {
        give_up_if_stopping();
        return rows.next();
      });
  state_->answers.refresh();
  malloc_trim(0);
  return {.body = fmt::format("{{\"read\": {}, \"added\": {}}}\n", imported.read, imported.added)};
}

Response Api::list_records(const Request& request, const std::string& /*name*/) {
  QueryString query(request);
  Store::Selection selection{.only_winners = !query.take_flag("all")};
  if (const std::string timing = query.take("timing"); !timing.empty()) {
    selection.timing = parse_name<Timing>(timing, "timing");
  }
  selection.accepts = [name = query.take("gpu")](const std::string& /*problem*/, const Gpu& gpu) {
    return name.empty() || names_gpu(name, gpu.name);
  };
  query.refuse_the_rest();

  // Opened now, so that a locked store is a refusal and not a transfer that breaks off.
  const auto store = std::make_shared<Store>(state_->settings.database, Store::Access::read,
                                             state_->settings.patience);
  const auto stream = [store, selection](const Sink& sink) {
    std::string chunk;
    store->scan(selection, [&](const std::string& row, bool /*is_winner*/) {
      (chunk += without_source(row)) += '\n';
      if (chunk.size() >= kChunkBytes) sink(std::exchange(chunk, ""));
    });
    sink(chunk);
  };
  return {.type = kJsonLines, .stream = stream};
}

Response Api::page(const Request& /*request*/, const std::string& /*name*/) {
  const Settings& settings = state_->settings;
  const std::scoped_lock lock(page_mutex_);
  const std::string revision = Feed(settings.database, settings.patience).records_revision();
  if (revision != page_revision_) {
    const Store store(settings.database, Store::Access::read, settings.patience);
    const auto until_stopped = [&](const std::string& /*problem*/, const Gpu& /*gpu*/) {
      give_up_if_stopping();
      return true;
    };
    page_ = report::render(store, {.accepts = until_stopped});
    page_revision_ = revision;
    malloc_trim(0);
  }
  return {.body = page_,
          .type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy",
                       "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
                       "img-src data:; frame-ancestors 'none'"}}};
}

}  // namespace tilewright::service
