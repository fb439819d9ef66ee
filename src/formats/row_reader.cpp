#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <utility>

#include "core/field.h"
#include "core/json_text.h"
#include "formats/row.h"
#include "ops/expression.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// Later times would not survive a reader that holds numbers as doubles.
constexpr std::int64_t kLatestMicrosecond = std::int64_t{1} << 53;

template <NamedEnum Enum>
Enum read_name(const Field& field) {
  return parse_name<Enum>(field.text(), field.name());
}

std::string text_or_empty(const Field& object, std::string_view key) {
  const std::optional<Field> field = object.find(key);
  return field ? field->text() : "";
}

// Any spelling of RFC 3339 becomes ours, which sorts as text. Others are left for RowReader to
// refuse.
std::string read_timestamp(const Field& field) {
  const std::string& text = field.text();
  constexpr std::string_view kOurs = "2025-11-10T22:11:46Z";
  constexpr std::size_t kDateBytes = kOurs.find('T');
  if (text.size() < kOurs.size() || (text.size() == kOurs.size() && text[kDateBytes] == 'T')) {
    return text;
  }
  std::tm time{};
  const char* rest = strptime(text.c_str(), text[kDateBytes] == ' ' ? "%F %T" : "%FT%T", &time);
  if (rest != nullptr && *rest == '.') rest += 1 + std::strspn(rest + 1, "0123456789");
  if (rest != nullptr) rest = strptime(rest, "%z", &time);
  if (rest != text.c_str() + text.size()) return text;
  const auto offset = time.tm_gmtoff;  // timegm() clears it
  return utc_timestamp(timegm(&time) - offset);
}

// The members of `wl` that are an op's keys.
std::vector<Field> problem_fields(const Field& workload) {
  std::vector<Field> fields = workload.filled_members();
  std::erase_if(fields, [](const Field& field) {
    return field.name() == "name" || field.name() == "device" || field.name() == "seed";
  });
  return fields;
}

Problem read_problem(const Op& op, const std::vector<Field>& fields) {
  // A file's rows come in runs of one problem.
  thread_local Values last_typed;
  thread_local Problem last;
  const auto is_as_last = [&](const Field& field) {
    const auto typed = last_typed.find(field.name());
    return typed != last_typed.end() && typed->second == field.key_value();
  };
  if (last.op != op.name() || fields.size() != last_typed.size() ||
      !std::ranges::all_of(fields, is_as_last)) {
    Values typed;
    for (const Field& field : fields) typed.emplace(field.name(), field.key_value());
    last = op.parse(typed);
    last_typed = std::move(typed);
  }
  return last;
}

// A user's op may be absent or have changed, so its keys are taken as they stand.
Problem read_own_problem(const Field& workload, const Field& tuning) {
  const std::string op = tuning.at("op").text();
  const std::optional<Field> manifest = tuning.find("manifest");
  const std::vector<Field> fields = problem_fields(workload);
  if (is_built_in(lower_case(op)) || !manifest || !manifest->boolean()) {
    return read_problem(find_op(op), fields);
  }
  Problem problem{checked_name(op, "'tuning.op'"), {}};
  for (const Field& field : fields) {
    const Value value = field.json().is_string() ? Value(checked_name(field.text(), "'wl'"))
                                                 : Value(field.integer(INT32_MIN, INT32_MAX));
    problem.values.emplace(checked_name(std::string(field.name()), "'wl'"), value);
  }
  return problem;
}

Workload read_workload(const Field& workload, const Field& tuning) {
  return {.name = workload.at("name").text(),
          .problem = read_own_problem(workload, tuning),
          .conditions = {.layout = read_name<Layout>(tuning.at("layout")),
                         .load = read_name<Load>(tuning.at("load")),
                         .seed = workload.at("seed").integer()}};
}

void read_machine(const Field& environment, const Field& tuning, Record& record) {
  const Field device = tuning.at("device");
  const Field versions = tuning.at("versions");
  record.gpu = {.name = environment.at("gpu").text(),
                .arch = device.at("arch").count(),
                .sm_count = device.at("sm_count").count(),
                .shared_bytes = device.at("shared_bytes").count()};
  record.environment = {.toolchain = {versions.at("nvrtc").text(), versions.at("driver").text()},
                        .torch = environment.at("torch").text(),
                        .cuda = environment.at("cuda").text(),
                        .platform = environment.at("plat").text()};
}

void read_candidate(const Field& tuning, Record& record) {
  record.baseline = text_or_empty(tuning, "baseline");
  if (record.is_baseline()) return;
  record.config.template_name = tuning.at("template").text();
  record.template_hash = tuning.at("template_hash").text();
  const Field config = tuning.at("config");
  for (const Field& parameter : config.filled_members()) {
    record.config.parameters.emplace(parameter.name(), parameter.integer());
  }
}

// Writers of strict JSON spell NaN as null. In a result that passed, null is a key left out.
std::optional<Accuracy> read_accuracy(const Field& corr, bool has_passed) {
  const std::vector<Field> members = corr.members();
  const auto is_null = [](const Field& member) { return member.json().is_null(); };
  if (std::ranges::all_of(members, is_null)) return std::nullopt;
  Accuracy accuracy{corr.at("rtol").number(), corr.at("atol").number(), {}, corr.at("ref").text()};
  accuracy.errors.reserve(members.size());
  for (const Field& member : members) {
    const std::string_view name = member.name();
    if (name == "ok" || name == "rtol" || name == "atol" || name == "ref") continue;
    if (is_null(member) && has_passed) continue;
    accuracy.errors.emplace_back(name, is_null(member) ? NAN : member.number());
  }
  return accuracy;
}

void read_figures(const Field& figures, Record& record) {
  if (const auto latency = figures.find("lat_ms")) {
    const Field samples = latency->at("raw_times");
    record.samples_ms.reserve(samples.json().size());
    for (const Field& sample : samples.elements()) record.samples_ms.push_back(sample.duration());
    record.warmup = latency->at("warmup").count();
  }
  if (const auto time = figures.find("compile_ms")) record.compile_ms = time->duration();
  if (const auto bytes = figures.find("peak_bytes")) record.peak_bytes = bytes->integer(0);
  if (const auto corr = figures.find("corr")) {
    record.accuracy = read_accuracy(*corr, record.status == Status::ok);
  }
}

void read_outcome(const Field& row, const Field& tuning, Record& record) {
  record.status = read_name<Status>(tuning.at("status"));
  if (record.status == Status::ok || record.status == Status::wrong) {
    read_figures(row, record);
    record.message = text_or_empty(tuning, "message");
  } else {
    read_figures(tuning.at("before_error"), record);
    record.message = row.at("err").at("msg").text();
  }
  const bool is_ok = record.status == Status::ok;
  if (row.at("ok").boolean() != is_ok) {
    row.at("ok").refuse(fmt::format("{} when the status is '{}'", is_ok, name_of(record.status)));
  }
  if (is_ok && record.samples_ms.empty()) row.at("lat_ms").refuse("timings when 'ok' is true");
}

void read_final(const Field& final, Record& record) {
  record.final = {final.at("id").text(), final.at("finished_us").integer(0, kLatestMicrosecond)};
  if (const auto fastest = final.find("fastest_baseline")) {
    record.final->fastest_baseline = {fastest->at("name").text(), fastest->at("p50").duration()};
  }
  if (const auto before = final.find("before_p50")) record.final->before_ms = before->duration();
  record.won = final.at("won").boolean();
  if (record.won && !record.can_win()) {
    throw Error(ErrorKind::usage, "only a correct, device-timed config can have won a final");
  }
}

Record read_record(const Field& row) {
  const Field tuning = row.at("tuning");
  if (const std::int64_t format = tuning.at("format").integer(1); format > kRowFormat) {
    throw Error(ErrorKind::usage,
                "the row has format {} and this tilewright reads up to {}: upgrade", format,
                kRowFormat);
  }
  Record record;
  record.timestamp = read_timestamp(row.at("ts"));
  record.run = row.at("run").text();
  record.workload = read_workload(row.at("wl"), tuning);
  record.timing = read_name<Timing>(row.at("tags").at("timing"));
  const std::optional<Field> after_kernel = tuning.find("after_kernel");
  record.workload.conditions.is_back_to_back =
      record.timing == Timing::device && !(after_kernel && after_kernel->boolean());
  read_machine(row.at("env"), tuning, record);
  read_candidate(tuning, record);
  read_outcome(row, tuning, record);
  const Field warnings = tuning.at("warnings");
  for (const Field& warning : warnings.elements()) record.warnings.push_back(warning.text());
  if (const auto final = tuning.find("final")) read_final(*final, record);
  return record;
}

bool publishes(const Op& op, std::string_view name) {
  return std::ranges::any_of(op.keys().all(), [&](const Key& key) {
    return name == (key.published_name.empty() ? key.name : key.published_name);
  });
}

// A foreign row does not name its op, and its workload's name does not identify a shape.
std::string infer_problem_key(const Field& workload) {
  const std::vector<Field> fields = problem_fields(workload);
  const std::string device = text_or_empty(workload, "device");
  for (const Op* op : all_ops()) {
    const auto is_key = [&](const Field& field) { return publishes(*op, field.name()); };
    if (!device.starts_with("cuda") || !std::ranges::all_of(fields, is_key)) continue;
    try {
      return read_problem(*op, fields).key();
    } catch (const Error&) {
      // Others run sizes and types that we do not. Such a row is still worth keeping.
    }
  }
  return dump_json(workload.json());
}

Summary summarise_foreign(const Field& row) {
  const Field workload = row.at("wl");
  Summary summary{.timestamp = read_timestamp(row.at("ts")),
                  .run = row.at("run").text(),
                  .implementation = row.at("impl").text(),
                  .workload_name = workload.at("name").text(),
                  .problem_key = infer_problem_key(workload),
                  .gpu = {.name = text_or_empty(row.at("env"), "gpu")},
                  .is_correct = row.at("ok").boolean()};
  // Our own rows keep this tag when another program strips them of `tuning`.
  if (const auto tags = row.find("tags"); tags && tags->find("timing")) {
    if (tags->at("timing").json() == "device") summary.timing = Timing::device;
  }
  if (const auto latency = row.find("lat_ms")) {
    summary.median_ms = latency->at("p50").duration();
    if (const auto iqr = latency->find("iqr")) summary.iqr_ms = iqr->duration();
  }
  return summary;
}

// Valid until this thread's next call. Rows come by the million, and nearly all have one shape.
const nlohmann::ordered_json& parsed(std::string_view line) {
  thread_local nlohmann::ordered_json tree;
  parse_json_over(tree, line);
  return tree;
}

void check_size(std::string_view row) {
  if (row.size() <= kMaxRowBytes) return;
  throw Error(ErrorKind::usage, "the row is longer than {} bytes", kMaxRowBytes);
}

}  // namespace

Record parse_row(std::string_view line) {
  check_size(line);
  return read_record(Field(parsed(line)));
}

Row read_row(std::string_view line) {
  check_size(line);
  const nlohmann::ordered_json& json = parsed(line);
  const Field root(json);
  Row row = root.find("tuning") ? row_of(read_record(root))
                                : Row{dump_json(json), summarise_foreign(root)};
  check_size(row.text);  // escapes can lengthen it, and what is kept must be readable again
  return row;
}

}  // namespace tilewright
