#include <algorithm>
#include <utility>
#include <variant>

#include "core/json_text.h"
#include "formats/row.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// The published format tells a wrong result, which keeps its figures, from an error, which has
// none.
bool is_error(const Record& record) {
  return record.status != Status::ok && record.status != Status::wrong;
}

std::string_view shortened(std::string_view message) {
  std::size_t size = std::min(message.size(), kMaxMessageBytes);
  const auto is_inside_character = [&] { return (message[size] & 0xC0) == 0x80; };
  while (size > 0 && size < message.size() && is_inside_character()) --size;
  return message.substr(0, size);
}

void write_tags(JsonWriter& json, const Record& record) {
  json.key("tags").open_object();
  json.key("family").text(record.is_baseline() ? "pytorch" : "tilewright");
  json.key("backend").text(record.is_baseline() ? record.baseline : record.config.template_name);
  json.key("timing").text(name_of(record.timing));
  json.close_object();
}

// A user's op may be absent or have changed, so its rows must not depend on it.
std::vector<std::pair<std::string, Value>> keys_of(const Problem& problem) {
  if (is_built_in(problem.op)) return find_op(problem.op).keys().published(problem);
  return {problem.values.begin(), problem.values.end()};
}

void write_workload(JsonWriter& json, const Workload& workload) {
  json.key("wl").open_object();
  json.key("name").text(workload.name);
  for (const auto& [name, value] : keys_of(workload.problem)) {
    if (const auto* word = std::get_if<std::string>(&value)) {
      json.key(name).text(*word);
    } else {
      json.key(name).integer(std::get<std::int64_t>(value));
    }
  }
  json.key("device").text("cuda");
  json.key("seed").integer(workload.conditions.seed);
  json.close_object();
}

void write_environment(JsonWriter& json, const Record& record) {
  json.key("env").open_object();
  json.key("torch").text(record.environment.torch);
  json.key("cuda").text(record.environment.cuda);
  json.key("gpu").text(record.gpu.name);
  json.key("sm").text(std::to_string(record.gpu.arch / 10) + '.' +
                      std::to_string(record.gpu.arch % 10));
  json.key("py").text("");
  json.key("plat").text(record.environment.platform);
  json.close_object();
}

void write_latency(JsonWriter& json, const Record& record) {
  json.key("lat_ms");
  if (record.samples_ms.empty()) {
    json.null();
    return;
  }
  const Spread spread = record.spread();
  json.open_object();
  json.key("p10").number(spread.p10).key("p50").number(spread.p50).key("p90").number(spread.p90);
  json.key("mean").number(spread.mean).key("iqr").number(spread.iqr);
  json.key("raw_times").open_array();
  for (const double sample : record.samples_ms) json.number(sample);
  json.close_array();
  json.key("has_warnings").boolean(spread.is_noisy());
  json.key("reps").integer(std::ssize(record.samples_ms));
  json.key("warmup").integer(record.warmup);
  json.close_object();
}

void write_accuracy(JsonWriter& json, const std::optional<Accuracy>& accuracy, bool is_ok) {
  json.key("ok").boolean(is_ok);
  if (!accuracy) {
    json.key("absmax").null().key("corr").open_object().close_object();
    return;
  }
  const auto absmax = std::ranges::find_if(accuracy->errors,
                                           [](const auto& each) { return each.first == "absmax"; });
  json.key("absmax");
  absmax == accuracy->errors.end() ? json.null() : json.number(absmax->second);
  json.key("corr").open_object();
  json.key("ok").boolean(is_ok);
  json.key("rtol").number(accuracy->rtol).key("atol").number(accuracy->atol);
  for (const auto& [name, value] : accuracy->errors) json.key(name).number(value);
  json.key("ref").text(accuracy->reference);
  json.close_object();
}

// The keys from lat_ms to corr.
void write_figures(JsonWriter& json, const Record& record) {
  write_latency(json, record);
  json.key("compile_ms");
  record.compile_ms ? json.number(*record.compile_ms) : json.null();
  json.key("peak_bytes");
  record.peak_bytes ? json.integer(*record.peak_bytes) : json.null();
  write_accuracy(json, record.accuracy, record.status == Status::ok);
}

void write_outcome(JsonWriter& json, const Record& record) {
  if (!is_error(record)) {
    write_figures(json, record);
    json.key("err").null();
    return;
  }
  Record without_figures;
  without_figures.status = record.status;
  write_figures(json, without_figures);
  json.key("err").open_object();
  json.key("type").text(name_of(record.status)).key("msg").text(shortened(record.message));
  json.close_object();
}

void write_final(JsonWriter& json, const Final& final, bool won) {
  json.key("final").open_object();
  json.key("id").text(final.id).key("finished_us").integer(final.finished_us);
  json.key("won").boolean(won);
  if (const auto& fastest = final.fastest_baseline) {
    json.key("fastest_baseline").open_object();
    json.key("name").text(fastest->name).key("p50").number(fastest->median_ms);
    json.close_object();
  }
  if (final.before_ms) json.key("before_p50").number(*final.before_ms);
  json.close_object();
}

void write_tuning(JsonWriter& json, const Record& record) {
  json.key("tuning").open_object();
  json.key("format").integer(kRowFormat);
  json.key("op").text(record.workload.problem.op);
  if (!is_built_in(record.workload.problem.op)) json.key("manifest").boolean(true);
  if (record.is_baseline()) {
    json.key("baseline").text(record.baseline);
  } else {
    json.key("template").text(record.config.template_name);
    json.key("template_hash").text(record.template_hash);
    json.key("config").open_object();
    for (const auto& [name, value] : record.config.parameters) json.key(name).integer(value);
    json.close_object();
  }
  json.key("status").text(name_of(record.status));
  if (is_error(record)) {
    write_figures(json.key("before_error").open_object(), record);
    json.close_object();
  } else if (!record.message.empty()) {
    json.key("message").text(shortened(record.message));
  }
  json.key("layout").text(name_of(record.workload.conditions.layout));
  json.key("load").text(name_of(record.workload.conditions.load));
  if (record.timing == Timing::device && !record.workload.conditions.is_back_to_back) {
    json.key("after_kernel").boolean(true);
  }
  json.key("warnings").open_array();
  for (const std::string& warning : record.warnings) json.text(warning);
  json.close_array();
  if (record.final) write_final(json, *record.final, record.won);
  json.key("device").open_object();
  json.key("arch").integer(record.gpu.arch).key("sm_count").integer(record.gpu.sm_count);
  json.key("shared_bytes").integer(record.gpu.shared_bytes);
  json.close_object();
  json.key("versions").open_object();
  json.key("nvrtc").text(record.environment.toolchain.nvrtc);
  json.key("driver").text(record.environment.toolchain.driver);
  json.close_object();
  json.close_object();
}

std::string format_as(const Record& record, std::string_view implementation) {
  JsonWriter json;
  json.open_object();
  json.key("ts").text(record.timestamp).key("run").text(record.run);
  json.key("impl").text(implementation);
  write_tags(json, record);
  write_workload(json, record.workload);
  write_environment(json, record);
  write_outcome(json, record);
  write_tuning(json, record);
  return json.close_object().take();
}

}  // namespace

std::string implementation_name(const Record& record, bool is_winner) {
  std::string name = record.is_baseline() ? "pytorch_" + record.baseline : "tilewright";
  const std::string_view precision = precision_of(record.workload.problem);
  if (!record.is_baseline() && precision != "exact") name += fmt::format("_{}", precision);
  if (is_winner) return name;
  if (!record.is_baseline()) name += '[' + record.config.key() + ']';
  return record.timing == Timing::host ? name + "_host" : name;
}

std::string format_row(const Record& record, bool is_winner) {
  return format_as(record, implementation_name(record, is_winner));
}

std::string format_row(const Record& record) { return format_row(record, record.won); }

Row row_of(Record record) {
  std::string implementation = implementation_name(record, record.won);
  Row row{.text = format_as(record, implementation),
          .summary = {.timestamp = record.timestamp,
                      .run = record.run,
                      .implementation = std::move(implementation),
                      .workload_name = record.workload.name,
                      .problem_key = record.workload.problem.key(),
                      .gpu = record.gpu,
                      .timing = record.timing,
                      .is_correct = record.status == Status::ok}};
  if (!record.samples_ms.empty()) {
    const Spread spread = record.spread();
    row.summary.median_ms = spread.p50;
    row.summary.iqr_ms = spread.iqr;
  }
  row.record = std::move(record);
  return row;
}

}  // namespace tilewright
